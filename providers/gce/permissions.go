package gce

import (
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// optionalPermission is one that the provider can do without. Its text says at what cost.
type optionalPermission string

const (
	labelRules     optionalPermission = "Going on without ownership labels on forwarding rules, so orphans may not be found"
	labelAddresses optionalPermission = "Going on without ownership labels on addresses"
	createMarkers  optionalPermission = "Going on without marker health checks, so half-made orphans may not be found"
	listMarkers    optionalPermission = "Health checks may not be listed, so half-made orphans are not found"
	listRules      optionalPermission = "Forwarding rules may not be listed, so a rule that shares a pool or backend service is not seen before an edit"
	listOperations optionalPermission = "Operations may not be listed, so an IP stays reserved for a while after an edit is undone"
	patchRules     optionalPermission = "Forwarding rules may not be patched, so a change of global access recreates the rule"
	retargetRules  optionalPermission = "A forwarding rule's target may not be set, so a change of session affinity recreates the rule"
	swapPoolChecks optionalPermission = "A target pool's health check may not be swapped, so a change of traffic policy replaces the pool"
	groupNetwork   optionalPermission = "An instance group may not be given its network, so it is attached only once it has a VM"
	readSubnets    optionalPermission = "The cluster's subnet may not be looked up; set subnetwork-name in gce.conf"
	addFinalizer   optionalPermission = "Services may not be patched, so ingress-gce may claim an internal one that has no forwarding rule"
)

// denialLife is how long a permission that was denied is not tried again.
const denialLife = 10 * time.Minute

// denials remembers when each optional permission was last denied.
type denials struct {
	mu   sync.Mutex
	last map[optionalPermission]time.Time
}

func (p *provider) mayUse(permission optionalPermission) bool {
	p.denials.mu.Lock()
	defer p.denials.mu.Unlock()
	last, denied := p.denials.last[permission]
	return !denied || p.now().Sub(last) >= denialLife
}

// wasDenied reports whether err is a denial. It remembers one, and logs the first.
func (p *provider) wasDenied(permission optionalPermission, err error) bool {
	if !isDenied(err) && !apierrors.IsForbidden(err) {
		return false
	}
	p.doWithout(permission, err)
	return true
}

func (p *provider) doWithout(permission optionalPermission, err error) {
	p.denials.mu.Lock()
	defer p.denials.mu.Unlock()
	if _, logged := p.denials.last[permission]; !logged {
		klog.InfoS(string(permission), "err", err)
	}
	put(&p.denials.last, permission, p.now())
}

// ifAllowed makes a call that needs the permission, and takes a denial as success.
func (p *provider) ifAllowed(permission optionalPermission, call func() error) error {
	if !p.mayUse(permission) {
		return nil
	}
	if err := call(); !p.wasDenied(permission, err) {
		return err
	}
	return nil
}

// ifListable is ifAllowed for a list, which an endpoint may also lack or refuse.
func (p *provider) ifListable(permission optionalPermission, list func() error) error {
	err := p.ifAllowed(permission, list)
	if matches(err, (*apiError).unsupported) {
		p.doWithout(permission, err)
		return nil
	}
	return err
}

func (s *session) mayEditInPlace(permission optionalPermission) bool {
	return !s.refusedEdits[permission] && s.mayUse(permission)
}

// orPlanAgain has the sync find another way when an edit in place is refused.
func (s *session) orPlanAgain(permission optionalPermission, err error) error {
	switch {
	case s.wasDenied(permission, err):
	case isNotFound(err) && namesReference(permission, err):
		// What the edit refers to may not be visible yet, which is no reason for an outage.
		return err
	case matches(err, (*apiError).unsupported):
		put(&s.refusedEdits, permission, true)
	default:
		return err
	}
	return errPlanAgain
}

// namesReference says that an error is about the pool or check that an edit points to.
func namesReference(edit optionalPermission, err error) bool {
	return edit == retargetRules && strings.Contains(err.Error(), "/targetPools/") ||
		edit == swapPoolChecks && strings.Contains(err.Error(), "/httpHealthChecks/")
}
