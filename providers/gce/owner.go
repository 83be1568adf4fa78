package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/ownership"
	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

// Of a load balancer's parts only rules and addresses take labels. They speak
// for the rest, whose names derive from the same UID.
const (
	ownerLabel     = "ballast-owner"
	namespaceLabel = "ballast-service-namespace"
	nameLabel      = "ballast-service-name"
	uidLabel       = "ballast-service-uid"
)

func (s *session) ownerLabels() map[string]string {
	return map[string]string{
		ownerLabel:     s.host.Owner,
		namespaceLabel: s.service.Namespace,
		nameLabel:      s.service.Name,
		uidLabel:       string(s.service.UID),
	}
}

func (s *session) marked(labels map[string]string) bool {
	return s.host.Owner != "" && labels[ownerLabel] == s.host.Owner
}

func (s *session) foreign(labels map[string]string) bool {
	return errors.Is(ownership.Check("", labels[ownerLabel], s.host.Owner), ownership.ErrForeign)
}

func (s *session) checkOwner() error {
	for _, rule := range s.rules() {
		if err := ownership.Check(ruleResource(rule.Name), rule.Labels[ownerLabel], s.host.Owner); err != nil {
			return err
		}
	}
	if s.address != nil {
		return ownership.Check("address "+s.name, s.address.Labels[ownerLabel], s.host.Owner)
	}
	return nil
}

// needsLabels is false once the role has turned out to forbid them.
func (s *session) needsLabels(denied *atomic.Bool, labels map[string]string) bool {
	if s.host.Owner == "" || denied.Load() {
		return false
	}
	for key, value := range s.ownerLabels() {
		if labels[key] != value {
			return true
		}
	}
	return false
}

// labelling is how one resource gets its labels, which an insert cannot carry.
type labelling struct {
	resource string
	denied   *atomic.Bool
	get      func() (labels map[string]string, fingerprint string, err error)
	set      func(*compute.RegionSetLabelsRequest) error
	// inherited are the labels of the resource that this one replaces.
	inherited map[string]string
}

func (s *session) label(l labelling) error {
	return untilFresh(func() error {
		now, fingerprint, err := l.get()
		if err != nil || !s.needsLabels(l.denied, now) {
			return err
		}
		if err := ownership.Check(l.resource, now[ownerLabel], s.host.Owner); err != nil {
			return err
		}
		labels := map[string]string{}
		for _, more := range []map[string]string{l.inherited, now, s.ownerLabels()} {
			maps.Copy(labels, more)
		}
		return orWithoutLabels(l.denied, l.set(&compute.RegionSetLabelsRequest{Labels: labels, LabelFingerprint: fingerprint}))
	})
}

// orWithoutLabels says once that the role forbids labels, and goes on.
func orWithoutLabels(denied *atomic.Bool, err error) error {
	if !isDenied(err) {
		return err
	}
	if !denied.Swap(true) {
		klog.InfoS("Going on without ownership labels, so orphans may not be found; restart after granting the permission", "err", err)
	}
	return nil
}

// madeByIngressGCE recognises its rules, which may have the load balancer's name.
func madeByIngressGCE(rule *compute.ForwardingRule) bool {
	return rule.BackendService != "" && schemeOf(rule.LoadBalancingScheme) == gcespec.External || describesIngressGCE(rule.Description)
}

func describesIngressGCE(description string) bool {
	return strings.Contains(description, "networking.gke.io/service-name")
}

// leftToIngressGCE goes by the Service and the settings alone.
func (p *provider) leftToIngressGCE(service *v1.Service, scheme gcespec.Scheme) bool {
	byDefault := scheme == gcespec.External && p.config.RBSDefault || scheme == gcespec.Internal && p.config.has(featureSubsets)
	return (byDefault || gcespec.ClaimedByIngressGCE(service, scheme)) && !gcespec.Inherited(service)
}

// servedElsewhere also weighs what is in the cloud. Our labels count as
// cloud-provider-gcp's finalizer does: a load balancer that we serve stays ours.
func (s *session) servedElsewhere() bool {
	scheme, _ := gcespec.SchemeOf(s.service)
	scheme = cmp.Or(scheme, gcespec.External)
	switch {
	case s.rule != nil && madeByIngressGCE(s.rule):
		return true
	case s.rule != nil && (s.marked(s.rule.Labels) || schemeOf(s.rule.LoadBalancingScheme) == gcespec.Internal):
		return false
	case s.address != nil && s.marked(s.address.Labels):
		return false
	case s.rule != nil || publishedIP(s.service) != "":
		// A default for new Services does not give away one that is being served.
		return gcespec.ClaimedByIngressGCE(s.service, scheme) && !gcespec.Inherited(s.service)
	}
	return s.leftToIngressGCE(s.service, scheme)
}

func (p *provider) ListLoadBalancers(ctx context.Context, _ string) ([]providers.Owned, error) {
	if p.host.Owner == "" {
		return nil, fmt.Errorf("the controller has no owner ID: %w", errors.ErrUnsupported)
	}
	e, err := p.locate(ctx)
	if err != nil {
		return nil, err
	}
	found := map[providers.Owned]bool{}
	note := func(name string, labels map[string]string) {
		owned := providers.Owned{Namespace: labels[namespaceLabel], Name: labels[nameLabel], UID: types.UID(labels[uidLabel])}
		// Labels that were copied to a resource of another name prove nothing.
		if labels[ownerLabel] == p.host.Owner && owned.UID != "" && strings.HasPrefix(name, nameForUID(owned.UID)) {
			found[owned] = true
		}
	}
	filter := fmt.Sprintf("labels.%s = %q", ownerLabel, p.host.Owner)
	err = list(ctx, e.client, "forwardingRules.list", e.api.ForwardingRules.List(e.project, e.region).Filter(filter), func(page *compute.ForwardingRuleList) string {
		for _, rule := range page.Items {
			note(rule.Name, rule.Labels)
		}
		return page.NextPageToken
	})
	if err == nil {
		err = e.listAddresses(ctx, filter, func(address *compute.Address) { note(address.Name, address.Labels) })
	}
	if isDenied(err) {
		return nil, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b providers.Owned) int { return cmp.Compare(a.UID, b.UID) }), nil
}
