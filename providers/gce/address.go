package gce

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

func (s *session) getAddress(ctx context.Context) (*compute.Address, error) {
	return find(ctx, s.client, "addresses.get", s.api.Addresses.Get(s.project, s.region, s.name))
}

func (e *environment) listAddresses(ctx context.Context, filter string, take func(*compute.Address)) error {
	return list(ctx, e.client, "addresses.list", e.api.Addresses.List(e.project, e.region).Filter(filter), func(page *compute.AddressList) string {
		for _, address := range page.Items {
			take(address)
		}
		return page.NextPageToken
	})
}

// reservationOf returns the address that reserves ip, or nil.
func (s *session) reservationOf(ctx context.Context, ip string) (found *compute.Address, err error) {
	if s.address != nil && s.address.Address == ip {
		return s.address, nil
	}
	err = s.listAddresses(ctx, "address eq "+regexp.QuoteMeta(ip), func(address *compute.Address) {
		// Other networks may use the same internal IP.
		if address.Address == ip && (found == nil || s.misfit(placeOfAddress(address)) == "") {
			found = address
		}
	})
	return found, err
}

// isTemporary says that a controller reserved the address for some Service.
func isTemporary(address *compute.Address) bool {
	return strings.Contains(address.Description, serviceNameKey)
}

// ownAddress returns the address that may be released. A user who reserves the
// IP may well give it the rule's name, so the name alone does not decide.
func (s *session) ownAddress() *compute.Address {
	if s.address != nil && isTemporary(s.address) {
		return s.address
	}
	return nil
}

// occupant names a user of the address with which our rule cannot share it.
func (s *session) occupant(address *compute.Address) string {
	shareable := schemeOf(address.AddressType) == gcespec.External || address.Purpose == "SHARED_LOADBALANCER_VIP"
	for _, user := range address.Users {
		rule := partAfter(user, "forwardingRules")
		if rule != s.name && rule != s.secondRuleName() && (rule == "" || !shareable) {
			return projectPath(user)
		}
	}
	return ""
}

// planHold makes sure that the wanted IP is reserved. It must come before any
// step that removes or adds a rule.
func (s *session) planHold(ctx context.Context, rules []*compute.ForwardingRule) error {
	if s.legacyNetwork {
		return nil
	}
	if s.ip == "" {
		return s.planReserve(&s.place)
	}
	reserved, err := s.reservationOf(ctx, s.ip)
	if err != nil {
		return err
	}
	live := s.livePlace()
	moving := live == nil || live.ip != s.ip
	if reserved == nil && moving && s.scheme == gcespec.External {
		return providers.NeedsAdmin(fmt.Errorf("spec.loadBalancerIP %s is not a reserved address of project %s in region %s: reserve it there, or remove the field", s.ip, s.project, s.region))
	}
	if reserved == nil {
		return s.planReserve(&s.place)
	}
	if why := s.misfit(placeOfAddress(reserved)); why != "" {
		return providers.DoNotRetry(fmt.Errorf("address %s (%s) %s: change the Service's annotations or its spec.loadBalancerIP", reserved.Name, s.ip, why))
	}
	if reserved == s.ownAddress() {
		return s.planReserve(&s.place)
	}
	if user := s.occupant(reserved); user != "" && moving {
		return providers.NeedsAdmin(fmt.Errorf("address %s (%s) is in use by %s: free it, or choose another", reserved.Name, s.ip, user))
	}
	if err := s.checkPortsFree(ctx, reserved, rules); err != nil {
		return err
	}
	if moving && live != nil {
		return s.planHoldOld(ctx, live)
	}
	return nil
}

// planHoldOld keeps the way back open while a rule moves to a user's address.
func (s *session) planHoldOld(ctx context.Context, old *place) error {
	reserved, err := s.reservationOf(ctx, old.ip)
	if err != nil || reserved != nil || s.address != nil && s.ownAddress() == nil {
		return err
	}
	return s.planReserve(old)
}

// planReserve has our own address hold the IP, or take a new one into at.
func (s *session) planReserve(at *place) error {
	resource := "address " + s.name
	switch {
	case s.address == nil:
	case s.ownAddress() == nil:
		return providers.NeedsAdmin(fmt.Errorf("%s (%s) was not reserved by this controller, which needs the name to hold the load balancer's IP: release it, or set spec.loadBalancerIP to it", resource, s.address.Address))
	case s.address.Address == at.ip:
		s.holding = &at.ip
		s.planAddressLabels()
		return nil
	default:
		s.steps.Add(providers.Remove, resource, "it holds "+s.address.Address+", which is not wanted", s.release)
	}
	s.holding = &at.ip
	s.steps.Add(providers.Add, resource, "to hold "+cmp.Or(at.ip, "a new IP"), func(ctx context.Context) error { return s.reserve(ctx, at) })
	return nil
}

func (s *session) planAddressLabels() {
	if s.needsLabels(&s.addressLabelsDenied, s.address.Labels) {
		s.steps.Add(providers.Modify, "address "+s.name, "ownership labels", func(ctx context.Context) error {
			_, err := s.labelAddress(ctx)
			return err
		})
	}
}

func (s *session) reserve(ctx context.Context, at *place) error {
	insert := func(ip string) error {
		address := &compute.Address{Name: s.name, Description: describe(s.serviceName), Address: ip, AddressType: string(at.scheme)}
		if at.scheme == gcespec.Internal {
			address.Subnetwork = at.subnet
		} else {
			address.NetworkTier = at.tier
		}
		return write(ctx, s, "addresses.insert", s.api.Addresses.Insert(s.project, s.region, address))
	}
	err := insert(cmp.Or(at.ip, s.lostIP))
	if at.ip == "" && s.lostIP != "" && matches(err, func(e *apiError) bool { return e.ipTaken() || e.status == http.StatusBadRequest && e.DoNotRetry() }) {
		err = insert("")
	}
	if err != nil {
		return err
	}
	ip, err := s.labelAddress(ctx)
	if err != nil {
		return err
	}
	if ip == "" || at.ip != "" && ip != at.ip {
		return fmt.Errorf("address %s holds %q, which is not the IP that was asked for", s.name, ip)
	}
	at.ip = ip
	return nil
}

func (s *session) labelAddress(ctx context.Context) (ip string, err error) {
	err = s.label(labelling{
		resource: "address " + s.name,
		denied:   &s.addressLabelsDenied,
		get: func() (map[string]string, string, error) {
			address, err := read(ctx, s.client, "addresses.get", s.api.Addresses.Get(s.project, s.region, s.name))
			if err != nil {
				return nil, "", err
			}
			ip = address.Address
			return address.Labels, address.LabelFingerprint, nil
		},
		set: func(request *compute.RegionSetLabelsRequest) error {
			return write(ctx, s, "addresses.setLabels", s.api.Addresses.SetLabels(s.project, s.region, s.name, request))
		},
	})
	return ip, err
}

// planRelease comes last, and leaves the IP on the rule. An address that
// cloud-provider-gcp left behind stays until a rule changes.
func (s *session) planRelease() {
	var held string
	switch own := s.ownAddress(); {
	case s.holding != nil:
		held = *s.holding
	case own != nil && (s.marked(own.Labels) || s.rulesChange):
		held = own.Address
	default:
		return
	}
	// Two rules can share only a reserved IP.
	if held == s.ip && s.scheme == gcespec.External && s.spec.Ports.Mixed() {
		return
	}
	s.steps.Add(providers.Remove, "address "+s.name, "the hold is over", s.release)
}

func (s *session) release(ctx context.Context) error {
	return remove(ctx, s, "addresses.delete", s.api.Addresses.Delete(s.project, s.region, s.name))
}
