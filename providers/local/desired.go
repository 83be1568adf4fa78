package local

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/internal/spec/localspec"
	"github.com/ballast/ballast/providers"
)

// desire returns the entry that a Service should have. The current one is nil
// for a new Service.
func (b *balancers) desire(ctx context.Context, service *v1.Service, nodes []*v1.Node, current *entry, held holders) (*entry, error) {
	spec, warnings, err := localspec.Parse(service)
	for _, warning := range warnings {
		providers.Warn(ctx, providers.Warning{Message: warning})
	}
	if err != nil {
		return nil, err
	}
	address, err := b.chooseAddress(service, spec.Address, current, held)
	if err != nil {
		return nil, err
	}
	return &entry{
		Namespace:       service.Namespace,
		Name:            service.Name,
		UID:             string(service.UID),
		Owner:           b.host.Owner,
		Address:         address,
		Ports:           portsOf(service),
		HealthCheckPort: spec.HealthCheckPort,
		SourceRanges:    spec.SourceRanges,
		AffinitySeconds: spec.AffinitySeconds,
		Backends:        backendsOf(ctx, nodes),
	}, nil
}

// holders names the Service that has each address, whoever owns it.
type holders map[netip.Addr]string

func holdersIn(state localproxy.State) holders {
	held := make(holders, len(state.LoadBalancers))
	for _, lb := range state.LoadBalancers {
		held.add(lb)
	}
	return held
}

func (h holders) add(lb entry) { h[lb.Address] = lb.Namespace + "/" + lb.Name }

func (h holders) has(address netip.Addr) bool { return h[address] != "" }

func (b *balancers) chooseAddress(service *v1.Service, requested netip.Addr, current *entry, held holders) (netip.Addr, error) {
	switch {
	case current != nil && (!requested.IsValid() || requested == current.Address):
		return current.Address, nil // even if the pool has changed since
	case !requested.IsValid():
		return b.allocate(service, held)
	case !b.pool.contains(requested):
		return requested, providers.DoNotRetry(fmt.Errorf("loadBalancerIP %s is outside the pool (%s); choose an address inside it, or remove the field", requested, b.pool))
	case held.has(requested):
		return requested, fmt.Errorf("loadBalancerIP %s is in use by Service %s; choose another address, or free that one", requested, held[requested])
	}
	return requested, nil
}

func (b *balancers) allocate(service *v1.Service, held holders) (netip.Addr, error) {
	// A Service whose entry was lost gets back the address that it published.
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if address, _ := netip.ParseAddr(ingress.IP); b.pool.contains(address) && !held.has(address) {
			return address, nil
		}
	}
	address, ok := b.pool.free(string(service.UID), held.has)
	if !ok {
		return address, fmt.Errorf("the address pool (%s) is full; delete a LoadBalancer Service, or widen pool in --cloud-config", b.pool)
	}
	return address, nil
}

func portsOf(service *v1.Service) []localproxy.Port {
	ports := make([]localproxy.Port, len(service.Spec.Ports))
	for i, port := range service.Spec.Ports {
		ports[i] = localproxy.Port{Protocol: localproxy.Protocol(localspec.Protocol(port)), Port: uint16(port.Port), NodePort: uint16(port.NodePort)}
	}
	return ports
}

func backendsOf(ctx context.Context, nodes []*v1.Node) []localproxy.Backend {
	backends := make([]localproxy.Backend, 0, len(nodes))
	var unreachable []string
	for _, node := range nodes {
		if address, ok := addressOf(node); ok {
			backends = append(backends, localproxy.Backend{Node: node.Name, Address: address})
		} else {
			unreachable = append(unreachable, node.Name)
		}
	}
	if len(unreachable) > 0 {
		providers.Warn(ctx, providers.Warning{Message: fmt.Sprintf(
			"%d of %d nodes get no traffic for want of an IPv4 InternalIP or ExternalIP, such as %s; set the kubelet's --node-ip",
			len(unreachable), len(nodes), unreachable[0])})
	}
	return backends
}

// addressOf takes the lowest address of the best type, so that a re-ordered
// list is no change.
func addressOf(node *v1.Node) (netip.Addr, bool) {
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		var found []netip.Addr
		for _, listed := range node.Status.Addresses {
			if address, _ := netip.ParseAddr(listed.Address); listed.Type == kind && (pool{hosts}).contains(address) {
				found = append(found, address)
			}
		}
		if len(found) > 0 {
			return slices.MinFunc(found, netip.Addr.Compare), true
		}
	}
	return netip.Addr{}, false
}
