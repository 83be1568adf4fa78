package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/ballast/ballast/providers"
)

// Other Services change the nodes' groups between planning and applying, so
// the steps here decide again under the firewall's lock. They run even when
// nothing is planned, to record the load balancer's claim.

func nodeRulesOf(group string) string { return "rules of node security group " + group }

func (j *job) planAdmission() {
	for _, id := range j.nodes.groups {
		if missing := j.access.missingFrom(j.groups.rulesOf(id)); len(missing) > 0 {
			j.announce(providers.Add, nodeRulesOf(id), missing.String())
		}
	}
	j.quietly(j.admit)
}

// admit adds the rules of j.access, as it is when the step runs.
func (j *job) admit(ctx context.Context) error {
	if j.config.Global.DisableSecurityGroupIngress {
		return nil
	}
	return j.firewall.edit(ctx, func(e ruleEditor) error {
		// Until eviction the claim covers the old rules too.
		needs, earlier := j.neededRules(), e.claims[j.names.balancer]
		for id, old := range earlier.needs {
			needs[id] = needs[id].without(nil)
			maps.Copy(needs[id], old)
		}
		e.claims[j.names.balancer] = claim{needs, earlier.complete, j.now()}
		for _, id := range j.nodes.groups {
			if err := e.grant(ctx, id, j.access.missingFrom(e.view.rulesOf(id))); err != nil {
				return err
			}
		}
		return nil
	})
}

func (j *job) neededRules() map[string]rules {
	needs, kept := map[string]rules{}, j.access.kept()
	for _, id := range j.nodes.groups {
		needs[id] = kept
	}
	return needs
}

// planEviction removes the rules that the load balancer no longer needs, unless another does.
func (j *job) planEviction(ctx context.Context, ev *eviction) error {
	if j.config.Global.DisableSecurityGroupIngress || j.access.guessed || j.nodes.holdOld {
		return nil
	}
	j.quietly(func(ctx context.Context) error {
		if j.nodes.holdOld {
			return nil
		}
		return j.firewall.edit(ctx, func(e ruleEditor) error {
			err := ev.each(ctx, e, func(id string, surplus rules) error { return e.revoke(ctx, id, surplus) })
			if err == nil {
				e.claims[j.names.balancer] = claim{j.neededRules(), true, j.now()}
			}
			return err
		})
	})
	if ev.final {
		return nil
	}
	return j.firewall.edit(ctx, func(e ruleEditor) error {
		return ev.each(ctx, e, func(id string, surplus rules) error {
			j.announce(providers.Remove, nodeRulesOf(id), surplus.String())
			return nil
		})
	})
}

// each calls found for every group with surplus rules.
func (ev *eviction) each(ctx context.Context, e ruleEditor, found func(group string, surplus rules) error) error {
	needs := ev.neededRules()
	for _, id := range slices.Sorted(maps.Keys(*e.view)) {
		surplus, err := ev.surplus(ctx, e, (*e.view)[id], needs[id])
		if err == nil && len(surplus) > 0 {
			err = found(id, surplus)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
