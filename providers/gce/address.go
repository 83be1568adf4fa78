package gce

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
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

// reservationOf returns the address that reserves the IP at a place, or nil.
func (s *session) reservationOf(ctx context.Context, at *place) (found *compute.Address, err error) {
	if s.address != nil && s.address.Address == at.ip {
		return s.address, nil
	}
	err = s.listAddresses(ctx, "address eq "+regexp.QuoteMeta(at.ip), func(address *compute.Address) {
		// The same internal IP in another subnet belongs to another network.
		if address.Address == at.ip && !otherSubnets(projectPath(address.Subnetwork), at.subnet) {
			found = address
		}
	})
	return found, err
}

// otherSubnets says that both paths are known, and differ. A project may be named by its number.
func otherSubnets(a, b string) bool {
	projectA, projectB := partAfter(a, "projects"), partAfter(b, "projects")
	return a != "" && b != "" && (lastPart(a) != lastPart(b) || projectA != projectB && !isNumber(projectA) && !isNumber(projectB))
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

// holdsIP says that our own address is left from a change. Two rules keep theirs for good.
func (s *session) holdsIP() bool {
	return s.madeAddress() && s.secondRule == nil
}

// madeAddress says that Ballast, and not cloud-provider-gcp, reserved our own address.
func (s *session) madeAddress() bool {
	return s.ownAddress() != nil && (s.marked(s.address.Labels) || strings.Contains(s.address.Description, holdField))
}

func (s *session) holdsPublishedIP() bool {
	return s.ownAddress() != nil && s.address.Address == publishedIP(s.service)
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

func (s *session) reserve(ctx context.Context, at *place) error {
	insert := func(ip string) error {
		address := &compute.Address{Name: s.name, Description: s.describeWith(holdField), Address: ip, AddressType: string(at.scheme)}
		if at.scheme == gcespec.Internal {
			address.Subnetwork = at.subnet
		} else {
			address.NetworkTier = at.tier
		}
		return write(ctx, s, "addresses.insert", s.api.Addresses.Insert(s.project, s.region, address))
	}
	err := insert(cmp.Or(at.ip, s.lostIP))
	if at.ip == "" && s.lostIP != "" && matches(err, func(e *apiError) bool { return e.ipTaken() || e.DoNotRetry() }) {
		err = insert("")
	}
	if err != nil {
		return err
	}
	s.reserved = true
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

func (s *session) release(ctx context.Context) error {
	return remove(ctx, s, "addresses.delete", s.api.Addresses.Delete(s.project, s.region, s.name))
}
