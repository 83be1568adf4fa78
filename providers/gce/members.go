package gce

import (
	"cmp"
	"context"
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

// result gives the members after the change, given which VMs were refused.
func (c memberChange) result(refused map[vm]string) []vm {
	if len(refused) == 0 {
		return c.target
	}
	return slices.DeleteFunc(slices.Clone(c.target), func(member vm) bool {
		_, isRefused := refused[member]
		return isRefused && slices.Contains(c.add, member)
	})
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

// accepted leaves out the VMs that were refused a short while ago.
func (s *session) accepted(scheme gcespec.Scheme, vms []vm) []vm {
	refused := s.memory.refused(scheme, s.now())
	if len(refused) == 0 {
		return vms
	}
	return slices.DeleteFunc(slices.Clone(vms), func(member vm) bool { return refused[member] != "" })
}

func (s *session) warnOfRefusals(ctx context.Context) {
	refused := s.memory.refused(s.spec.Scheme, s.now())
	if len(refused) == 0 {
		return
	}
	left := slices.DeleteFunc(slices.Clone(s.vms), func(member vm) bool { return refused[member] == "" })
	if len(left) > 0 {
		warn(ctx, fmt.Sprintf("Compute Engine refused %s as backends, which get no traffic: %s", summarise(left), refused[left[0]]))
	}
}

func (s *session) references(vms []vm) []*compute.InstanceReference {
	references := make([]*compute.InstanceReference, len(vms))
	for i, member := range vms {
		references[i] = &compute.InstanceReference{Instance: "projects/" + s.project + "/zones/" + member.zone + "/instances/" + member.name}
	}
	return references
}

type memberCalls struct {
	scheme      gcespec.Scheme
	batch       int
	add, remove func([]*compute.InstanceReference) error
}

// changeMembers adds before it removes. One bad VM fails a whole request, so
// such a request is halved until the VM stands alone and the others are through.
func (s *session) changeMembers(change memberChange, calls memberCalls) error {
	var tryAgain error
	serving := len(change.target)
	notReady := func(err error) bool {
		if !matches(err, (*apiError).notReady) {
			return false
		}
		tryAgain = cmp.Or(tryAgain, err)
		return true
	}
	for batch := range slices.Chunk(change.add, calls.batch) {
		err := s.bisect(batch, calls.add, func(member vm, err error) {
			if matches(err, func(e *apiError) bool { return e.is("memberAlreadyExists") }) {
				return
			}
			if serving--; !notReady(err) {
				s.memory.refuse(refusalKey{calls.scheme, member}, err.Error(), s.now())
			}
		})
		if err != nil {
			return err
		}
	}
	if serving == 0 && tryAgain != nil {
		return tryAgain
	}
	for batch := range slices.Chunk(change.remove, calls.batch) {
		// Any other complaint about one VM means that it is no member any more.
		if err := s.bisect(batch, calls.remove, func(_ vm, err error) { notReady(err) }); err != nil {
			return err
		}
	}
	if tryAgain != nil {
		return stragglerError{tryAgain}
	}
	return nil
}

// stragglerError says that some VMs are not ready, while the others can serve.
type stragglerError struct{ error }

func (e stragglerError) Unwrap() error { return e.error }

func (s *session) bisect(vms []vm, send func([]*compute.InstanceReference) error, culprit func(vm, error)) error {
	err := send(s.references(vms))
	switch {
	case !blamesVM(err):
		return err
	case len(vms) == 1:
		culprit(vms[0], err)
		return nil
	}
	if err := s.bisect(vms[:len(vms)/2], send, culprit); err != nil {
		return err
	}
	return s.bisect(vms[len(vms)/2:], send, culprit)
}
