//go:build peers

package aws

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/test/harness"
)

func asNLB(s *v1.Service) { s.Annotations[awsspec.Prefix+"type"] = "nlb" }

// join registers a node as the kubelet does, for a cloud-controller-manager to complete.
func join(cluster *harness.Cluster, node *v1.Node, podCIDR string) {
	node = node.DeepCopy()
	node.Spec = v1.NodeSpec{PodCIDR: podCIDR, Taints: []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}}}
	cluster.AddNode(node)
}

func (a *account) waitCount(prefix string, want int) {
	a.t.Helper()
	harness.Eventually(a.t, func() error {
		if got := a.count(prefix); got != want {
			return fmt.Errorf("%d of %q, want %d", got, prefix, want)
		}
		return nil
	})
}

func (a *account) daemon(cluster *harness.Cluster, program string, flags ...string) *harness.Daemon {
	flags = append([]string{"--cloud-provider=aws", "--cloud-config=" + a.cloudConfig(), "--configure-cloud-routes=false"}, flags...)
	return cluster.StartDaemon(harness.DaemonOptions{Program: program, Flags: flags})
}

func TestTheDaemonAsTheOnlyCloudControllerManager(t *testing.T) {
	a, cluster := newAccount(t, startMoto(t)), harness.NewCluster(t, nil)
	empty := a.inventory()
	join(cluster, a.nodes[0], "")
	join(cluster, a.nodes[1], "")
	daemon := a.daemon(cluster, harness.Manager(t), "--node-monitor-period=1s")
	cluster.CreateService("network", asNLB)
	cluster.CreateService("classic")
	for name, suffix := range map[string]string{"network": ".elb.us-east-1.amazonaws.com", "classic": ".us-east-1.elb.amazonaws.com"} {
		if ingress := cluster.WaitReason(name, "Ready").Status.LoadBalancer.Ingress; !strings.HasSuffix(ingress[0].Hostname, suffix) {
			t.Errorf("%s has the address %v", name, ingress)
		}
	}
	nodes := cluster.Client.CoreV1().Nodes()
	join(cluster, a.nodes[2], "")
	a.waitCount("target ", 6)
	if node := must(nodes.Get(t.Context(), a.nodes[2].Name, metav1.GetOptions{})); node.Spec.ProviderID != a.nodes[2].Spec.ProviderID || node.Labels["topology.k8s.aws/zone-id"] == "" {
		t.Errorf("the node has providerID %q and labels %v", node.Spec.ProviderID, node.Labels)
	}

	dying := a.nodes[0]
	must(a.ec2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{dying.Spec.ProviderID[strings.LastIndex(dying.Spec.ProviderID, "/")+1:]}}))
	cluster.EditNode(dying.Name, func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionUnknown })
	harness.Eventually(t, func() error {
		if _, err := nodes.Get(t.Context(), dying.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the Node of a terminated instance is still there: %v", err) //nolint:errorlint // may be nil
		}
		return nil
	})
	a.waitCount("target ", 4)

	serving := a.inventory()
	cluster.EditService("classic", asNLB)
	cluster.WaitReason("classic", "Rejected")
	a.wantInventory(serving, "after a refused edit")
	cluster.DeleteService("classic")
	cluster.WaitGone("classic")

	daemon.Kill()
	cluster.EditService("network", func(s *v1.Service) { s.Finalizers = nil })
	cluster.DeleteService("network")
	a.daemon(cluster, harness.Manager(t), "--lb-orphans=delete", "--lb-orphan-grace=0")
	a.waitCount("targetgroup ", 0)
	a.wantInventory(empty, "after the orphan sweep")
}

// This is the migration of docs/aws.md, with both real daemons.
func TestMigratingAndRunningBesideTheIncumbent(t *testing.T) {
	a, cluster := newAccount(t, startMoto(t)), harness.NewCluster(t, nil)
	incumbent, empty := incumbentProgram(t, "aws-cloud-controller-manager"), a.inventory()
	join(cluster, a.nodes[0], "10.244.0.0/24")
	join(cluster, a.nodes[1], "10.244.1.0/24")
	alone := a.daemon(cluster, incumbent)
	// The incumbent can miss a node that gets its providerID while a load balancer is being made.
	harness.Eventually(t, func() error {
		for _, node := range must(cluster.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})).Items {
			if node.Spec.ProviderID == "" {
				return fmt.Errorf("node %s has no providerID", node.Name)
			}
		}
		return nil
	})
	cluster.CreateService("network", asNLB)
	cluster.CreateService("classic")
	a.waitCount("target ", 4)
	addresses := waitAddresses(cluster)
	alone.Kill()
	made := a.inventory()

	preview := a.during(func() {
		dryRun := a.daemon(cluster, harness.Manager(t), "--lb-dry-run=once")
		if code := dryRun.ExitCode(); !strings.Contains(dryRun.Output(), "add tags of load balancer") || len(dryRun.Writes()) > 0 {
			t.Errorf("the dry run ended with %d after %d writes to the cluster:\n%s", code, len(dryRun.Writes()), dryRun.Output())
		}
	})
	if writes := writesIn(preview); len(writes) > 0 {
		t.Errorf("the dry run wrote %v", actions(writes))
	}

	var ballast *harness.Daemon
	wantOnlyOwnershipTags(t, a.during(func() {
		ballast = a.daemon(cluster, harness.Manager(t), "--controllers=service-lb-controller", "--leader-elect", "--leader-elect-resource-name=ballast")
		cluster.WaitReason("network", "Ready")
		cluster.WaitReason("classic", "Ready")
	}))
	a.wantInventory(made, "after the switch")

	// Only the incumbent completes the node and routes to it, and only Ballast registers it.
	beside := a.daemon(cluster, incumbent, "--controllers=*,-service-lb-controller", "--leader-elect", "--configure-cloud-routes", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16")
	join(cluster, a.nodes[2], "10.244.2.0/24")
	a.waitCount("target ", 6)
	harness.Eventually(t, func() error {
		routes := must(a.ec2.DescribeRouteTables(t.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: []string{a.routeTable}})).RouteTables[0].Routes
		if len(routes) != 5 {
			return fmt.Errorf("%d routes, want the VPC's, the gateway's and three nodes'", len(routes))
		}
		return nil
	})
	for _, lease := range []string{"ballast", "cloud-controller-manager"} {
		must(cluster.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), lease, metav1.GetOptions{}))
	}
	if now := waitAddresses(cluster); !slices.Equal(now, addresses) {
		t.Errorf("the addresses went from %v to %v", addresses, now)
	}

	ballast.Kill()
	beside.Kill()
	a.daemon(cluster, incumbent)
	for _, name := range []string{"network", "classic"} {
		cluster.DeleteService(name)
		cluster.WaitGone(name)
	}
	a.wantInventory(empty, "after rolling back and deleting")
}

func waitAddresses(cluster *harness.Cluster) (hostnames []string) {
	for _, name := range []string{"network", "classic"} {
		harness.Eventually(cluster.T, func() error {
			ingress := cluster.Service(name).Status.LoadBalancer.Ingress
			if len(ingress) == 0 {
				return fmt.Errorf("%s has no address", name)
			}
			hostnames = append(hostnames, ingress[0].Hostname)
			return nil
		})
	}
	return hostnames
}
