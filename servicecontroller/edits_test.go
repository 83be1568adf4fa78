package servicecontroller

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func readyCondition(status v1.ConditionStatus, reason string, since time.Time) []v1.NodeCondition {
	return []v1.NodeCondition{{Type: v1.NodeReady, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(since)}}
}

func ready(is bool) func(*v1.Node) {
	status := v1.ConditionFalse
	if is {
		status = v1.ConditionTrue
	}
	return func(n *v1.Node) { n.Status.Conditions, n.Spec.Taints = readyCondition(status, "", time.Now()), nil }
}

// unreachable is a node that the control plane has stopped hearing from.
func unreachable(n *v1.Node) {
	n.Status.Conditions = readyCondition(v1.ConditionUnknown, "NodeStatusUnknown", time.Now())
	n.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoSchedule}}
}

// starting is a node as its kubelet registers it.
func starting(n *v1.Node) {
	n.Status.Conditions = readyCondition(v1.ConditionFalse, "KubeletNotReady", n.CreationTimestamp.Time)
	n.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeNotReady, Effect: v1.TaintEffectNoSchedule}}
}

func cordoned(is bool) func(*v1.Node) { return func(n *v1.Node) { n.Spec.Unschedulable = is } }

// annotated removes the annotation if value is empty.
func annotated(key, value string) func(*v1.Service) {
	return func(s *v1.Service) {
		if metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value); value == "" {
			delete(s.Annotations, key)
		}
	}
}

func onPort(port int32) func(*v1.Service) { return func(s *v1.Service) { s.Spec.Ports[0].Port = port } }

func fromRanges(ranges ...string) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}
