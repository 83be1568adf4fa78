package gce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// memberChange takes a pool or a group from the VMs it has to those wanted.
type memberChange struct {
	add, remove []vm
	// target is what is wanted, without the VMs that are known to be refused.
	target []vm
}

func (s *session) compareMembers(scheme gcespec.Scheme, have, want []vm) (c memberChange) {
	refused := s.memory.refused(scheme, s.now())
	extra := make(sets.Set[vm], len(have))
	for _, member := range have {
		extra.Insert(member.anonymous())
	}
	for _, wanted := range want {
		if extra.Has(wanted.anonymous()) {
			extra.Delete(wanted.anonymous())
		} else if _, isRefused := refused[wanted]; isRefused {
			continue
		} else {
			c.add = append(c.add, wanted)
		}
		c.target = append(c.target, wanted)
	}
	c.remove = slices.SortedFunc(slices.Values(extra.UnsortedList()), compareVMs)
	return c
}

func (c memberChange) any() bool { return len(c.add)+len(c.remove) > 0 }

// staying counts the members that are still wanted.
func (c memberChange) staying() int { return len(c.target) - len(c.add) }

// result gives the wanted VMs that are members once the additions have been tried.
func (s *session) result(scheme gcespec.Scheme, c memberChange) []vm {
	joined := s.accepted(scheme, c.add)
	if len(joined) == len(c.add) {
		return c.target
	}
	failed := sets.New(c.add...).Delete(joined...)
	return slices.DeleteFunc(slices.Clone(c.target), failed.Has)
}

func (c memberChange) String() string {
	var parts []string
	if len(c.add) > 0 {
		parts = append(parts, "add "+summarise(c.add))
	}
	if len(c.remove) > 0 {
		parts = append(parts, "remove "+summarise(c.remove))
	}
	return strings.Join(parts, "; ")
}

func namesOf(vms []vm) []string {
	names := make([]string, len(vms))
	for i, member := range vms {
		names[i] = member.name
	}
	return names
}

func summarise(vms []vm) string { return cmp.Or(someOf(namesOf(vms)), "no VMs") }

func someOf(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func (s *session) references(vms []vm) []*compute.InstanceReference {
	references := make([]*compute.InstanceReference, len(vms))
	for i, member := range vms {
		references[i] = &compute.InstanceReference{Instance: "projects/" + s.project + "/zones/" + member.zone + "/instances/" + member.name}
	}
	return references
}

type memberCalls struct {
	scheme gcespec.Scheme
	batch  int
	// mayEmpty lets the last members go.
	mayEmpty    bool
	add, remove func([]*compute.InstanceReference) error
}

// changeMembers adds before it removes, and keeps the old members if no wanted
// VM is left to serve.
func (s *session) changeMembers(change memberChange, calls memberCalls) error {
	least, others := s.memory.bySuspicion(calls.scheme, change.add)
	for _, vms := range [][]vm{least, others} {
		for batch := range slices.Chunk(vms, calls.batch) {
			if err := s.addMembers(batch, calls); err != nil {
				return err
			}
		}
	}
	if !calls.mayEmpty && len(s.result(calls.scheme, change)) == 0 {
		return nil
	}
	for batch := range slices.Chunk(change.remove, calls.batch) {
		err := s.bisect(batch, calls.remove, func(_ vm, err error) {
			// Any other complaint about one VM means that it is no member any more.
			if matches(err, (*apiError).notReady) {
				s.notReady, s.oldMembersStay = cmp.Or(s.notReady, err), true
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// samples is how many VMs of a refused request are tried alone before the rest
// are taken to be refused as well.
const samples = 8

// addMembers gets the good VMs through, although one bad VM fails a whole request.
func (s *session) addMembers(vms []vm, calls memberCalls) error {
	err := calls.add(s.references(vms))
	if !blamesVM(err) {
		return err
	}
	culprit := func(member vm, err error) { s.noteRefusal(calls.scheme, member, err, 1) }
	if len(vms) <= samples {
		return s.split(vms, err, calls.add, culprit)
	}
	rest := slices.Clone(vms)
	for i := samples - 1; i >= 0; i-- {
		at := i * (len(vms) - 1) / (samples - 1)
		rest = slices.Delete(rest, at, at+1)
		if err = calls.add(s.references(vms[at : at+1])); err == nil || isMemberAlready(err) {
			return s.bisect(rest, calls.add, culprit)
		}
		if !blamesVM(err) {
			return err
		}
		culprit(vms[at], err)
	}
	for _, member := range rest {
		s.noteRefusal(calls.scheme, member, err, 0)
	}
	return nil
}

func isMemberAlready(err error) bool {
	return matches(err, func(e *apiError) bool { return e.is("memberAlreadyExists") })
}

func (s *session) noteRefusal(scheme gcespec.Scheme, member vm, err error, tries int) {
	switch {
	case isMemberAlready(err):
	case matches(err, (*apiError).notReady):
		s.notReady = cmp.Or(s.notReady, err)
		put(&s.unreadyVMs, member, true)
	default:
		otherSubnet := matches(err, func(e *apiError) bool { return e.is("wrongSubnetwork") })
		s.memory.refuse(refusalKey{scheme, member}, refusal{reason: err.Error(), tries: tries, otherSubnet: otherSubnet}, s.now())
	}
}

// bisect halves a request that fails because of a VM, until that VM stands alone.
func (s *session) bisect(vms []vm, send func([]*compute.InstanceReference) error, culprit func(vm, error)) error {
	err := send(s.references(vms))
	if !blamesVM(err) {
		return err
	}
	return s.split(vms, err, send, culprit)
}

func (s *session) split(vms []vm, refusal error, send func([]*compute.InstanceReference) error, culprit func(vm, error)) error {
	if len(vms) == 1 {
		culprit(vms[0], refusal)
		return nil
	}
	if err := s.bisect(vms[:len(vms)/2], send, culprit); err != nil {
		return err
	}
	return s.bisect(vms[len(vms)/2:], send, culprit)
}
