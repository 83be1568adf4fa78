package e2e

import v1 "k8s.io/api/core/v1"

func annotated(key, value string) func(*v1.Service) {
	return func(s *v1.Service) { s.Annotations[key] = value }
}

func onPort(port int32) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.Ports[0].Port = port }
}

func ofClass(class string) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.Type, s.Spec.LoadBalancerClass = v1.ServiceTypeLoadBalancer, &class }
}

func heldBy(finalizers ...string) func(*v1.Service) {
	return func(s *v1.Service) { s.Finalizers = finalizers }
}

func toClusterIP(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP }

func localTraffic(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal }

func labelled(key, value string) func(*v1.Node) {
	return func(n *v1.Node) { n.Labels[key] = value }
}

func tainted(key string, effect v1.TaintEffect) func(*v1.Node) {
	return func(n *v1.Node) { n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key, Effect: effect}) }
}

func readiness(status v1.ConditionStatus) func(*v1.Node) {
	return func(n *v1.Node) { n.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: status}} }
}

func cordoned(n *v1.Node) { n.Spec.Unschedulable = true }

// repaired undoes every reason to leave a worker out.
func repaired(n *v1.Node) {
	n.Labels = map[string]string{v1.LabelHostname: n.Name}
	n.Spec.Unschedulable, n.Spec.Taints = false, nil
	readiness(v1.ConditionTrue)(n)
}
