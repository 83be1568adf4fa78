package e2e

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/harness"
)

const (
	blue, green = "example.com/blue", "example.com/green"
	elect       = "--leader-elect=true"
)

func TestClassesSplitAClusterOverInstances(t *testing.T) {
	r := newLocalRig(t)
	flags := append([]string{elect}, deleteOrphansAtOnce...)
	instances := map[string]*harness.Daemon{
		"plain": r.startSecure(flags...),
		"blue":  r.startSecure(append([]string{"--lb-class=" + blue}, flags...)...),
		"green": r.startSecure(append([]string{"--lb-class=" + green, "--leader-elect-resource-name=named"}, flags...)...),
	}
	services := map[string]*v1.Service{"plain": r.serve("plain"), "blue": r.serve("blue", ofClass(blue)), "green": r.serve("green", ofClass(green))}

	leases := r.leases()
	if len(leases) != 3 || !slices.Contains(leases, stockLease) || !slices.Contains(leases, "named") {
		t.Errorf("the leases are %v, want the stock one, the named one and a class's own", leases)
	}
	finalizers, owners := map[string]bool{}, map[string]bool{}
	for name, daemon := range instances {
		r.daemon = daemon
		r.waitSweeps()
		equal(t, name+" runs other controllers", len(otherControllers(daemon)) > 0, name == "plain")
		for other := range services {
			equal(t, name+" patched "+other, len(r.patches(other)) > 0, other == name)
		}
		equal(t, "the finalizers of "+name, len(services[name].Finalizers), 1)
		balancer, _ := r.localState().Find(string(services[name].UID))
		finalizers[services[name].Finalizers[0]], owners[balancer.Owner] = true, true
	}
	equal(t, "distinct finalizers and owner IDs", []int{len(finalizers), len(owners)}, []int{3, 3})
	equal(t, "the finalizer without a class", services["plain"].Finalizers, []string{finalizer})

	for name, service := range services {
		r.waitAnswers(service, "tcp", workers...)
		r.wantWarnings(name)
		r.DeleteService(name)
		r.WaitGone(name)
	}
	equal(t, "load balancers left", len(r.localState().LoadBalancers), 0)
}

func TestServiceMovesBetweenInstances(t *testing.T) {
	r := newLocalRig(t)
	r.start("--lb-class=" + blue)
	r.start()
	r.serve("web")
	r.frozen(func() {
		r.EditService("web", toClusterIP)
		r.EditService("web", ofClass(blue))
		becomes(t, "finalizers", func() int { return len(r.Service("web").Finalizers) }, 2)
	})
	becomes(t, "the stock finalizer is on", func() bool { return slices.Contains(r.Service("web").Finalizers, finalizer) }, false)
	r.waitAnswers(r.WaitReason("web", "Ready"), "tcp", workers...)
	equal(t, "load balancers", len(r.localState().LoadBalancers), 1)
}

func TestClassLivesBesideTheStockManager(t *testing.T) {
	r := newRig(t)
	r.startStock(elect)
	r.start(elect, "--lb-class="+blue)
	r.CreateService("plain")
	r.serve("blue", ofClass(blue))
	r.WaitEvent("plain", "EnsuredLoadBalancer", "")
	equal(t, "leases", len(r.leases()), 2)

	for _, name := range []string{"plain", "blue"} {
		r.DeleteService(name)
		r.WaitGone(name)
		r.waitNoBalancer(name)
	}
	r.settle(ofClass(blue))
	r.wantCloudWrites("blue", ensure, remove)
	equal(t, "Ballast's patches of the stock controller's Service", len(r.patches("plain")), 0)
}
