package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	v2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/ownership"
	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/internal/steps"
	"github.com/ballast/ballast/providers"
)

// job is one call for one Service. Steps that create a resource record it
// here, for the steps after them.
type job struct {
	*balancers
	service *v1.Service
	names   names
	memory  *memory
	// previous lets a job tell an edit from a setting that cloud-provider-aws
	// ignored, and that adoption must not bring to life.
	previous *awsspec.Spec

	spec    *awsspec.Spec
	network *v2types.LoadBalancer
	classic *elbtypes.LoadBalancerDescription
	groups  securityGroups
	nodes   backends
	pools   []*pool
	access  access

	steps steps.List
	// unfinished fails the job after all its steps, so that one bad node holds up no other.
	unfinished error
}

func (b *balancers) newJob(clusterName string, service *v1.Service, memory *memory) *job {
	return &job{balancers: b, service: service, names: namesOf(clusterName, service), memory: memory, previous: memory.spec}
}

func (j *job) step(action providers.Action, resource, detail string, apply func(context.Context) error) {
	j.steps.Add(action, resource, detail, func(ctx context.Context) error {
		if err := apply(ctx); err != nil {
			return fmt.Errorf("%s %s: %w", action, resource, explain(err))
		}
		return nil
	})
}

// announce lists a change that a neighbouring step makes.
func (j *job) announce(action providers.Action, resource, detail string) {
	j.step(action, resource, detail, func(context.Context) error { return nil })
}

// quietly adds a step that is no change of its own.
func (j *job) quietly(apply func(context.Context) error) {
	j.steps.Add("", "", "", func(ctx context.Context) error { return explain(apply(ctx)) })
}

func (j *job) changes() providers.Plan {
	return slices.DeleteFunc(j.steps.Plan(), func(c providers.Change) bool { return c.Action == "" })
}

func (j *job) leaveUnfinished(err error) {
	if j.unfinished == nil {
		j.unfinished = err
	}
}

func (j *job) apply(ctx context.Context) error {
	if j.host.DryRun {
		return errDryRun
	}
	j.memory.backends = nil
	if err := j.steps.Apply(ctx); err != nil {
		// A target group may now lie behind no listener.
		j.targetGroups.expire()
		return err
	}
	if len(j.pools) > 0 && !j.nodes.holdOld {
		j.memory.backends = &backendState{j.pools, j.access, j.nodes.groups}
	}
	return j.unfinished
}

func warnf(ctx context.Context, format string, args ...any) {
	providers.Warn(ctx, providers.Warning{Message: fmt.Sprintf(format, args...)})
}

// listed names a few items and counts the rest.
func listed(items []string) string {
	const shown = 8
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

// differences gathers the Detail of a change.
type differences []string

func differ[T comparable](d *differences, what string, have, want T) {
	if have != want {
		*d = append(*d, fmt.Sprintf("%s %v -> %v", what, have, want))
	}
}

func (d differences) String() string { return strings.Join(d, ", ") }

// plan is parse, observe and plan of a full sync.
func (j *job) plan(ctx context.Context, nodes []*v1.Node) error {
	_, sure := awsspec.KindOf(j.service)
	if sure {
		if err := j.parse(ctx); err != nil {
			return err
		}
	}
	if err := j.find(ctx); err != nil {
		return err
	}
	if !sure {
		if err := j.parse(ctx); err != nil {
			return err
		}
	}
	if err := j.refuseReplacement(); err != nil {
		return err
	}
	if err := j.observeNodes(ctx, nodes, fresh); err != nil {
		return err
	}
	if err := j.checkManagedGroup(); err != nil {
		return err
	}
	if j.spec.Kind == awsspec.Network {
		return j.planNetwork(ctx)
	}
	return j.planClassic(ctx)
}

func (j *job) readSpec() (*awsspec.Spec, error) {
	return awsspec.Parse(j.service, awsspec.Options{SharedProbe: j.config.sharedProbe, Existing: j.existing()})
}

func (j *job) parse(ctx context.Context) (err error) {
	j.spec, err = j.readSpec()
	for _, message := range j.spec.Warnings {
		warnf(ctx, "%s", message)
	}
	return err
}

// find looks for the kind of load balancer that the Service asks for, and
// failing that for the other.
func (j *job) find(ctx context.Context) error {
	finders := []func(context.Context) error{j.findClassic, j.findNetwork}
	if kind, sure := awsspec.KindOf(j.service); kind == awsspec.Network && sure {
		slices.Reverse(finders)
	}
	for _, find := range finders {
		if err := find(ctx); err != nil || j.existing() != "" {
			return err
		}
	}
	return nil
}

func (j *job) existing() awsspec.Kind {
	switch {
	case j.network != nil:
		return awsspec.Network
	case j.classic != nil:
		return awsspec.Classic
	}
	return ""
}

func (j *job) resource() string { return "load balancer " + j.names.balancer }

func (j *job) isInternal() bool {
	if j.network != nil {
		return j.network.Scheme == v2types.LoadBalancerSchemeEnumInternal
	}
	return aws.ToString(j.classic.Scheme) == "internal"
}

func scheme(internal bool) string {
	if internal {
		return "internal"
	}
	return "internet-facing"
}

func (j *job) refuseReplacement() error {
	const cure = "that would give it a new address, so it keeps serving as it is; undo the edit of %s%s, or create another Service"
	switch kind := j.existing(); {
	case kind == "":
	case kind != j.spec.Kind:
		return providers.DoNotRetry(fmt.Errorf("the %s cannot become a %s: "+cure, kind, j.spec.Kind, awsspec.Prefix, "type"))
	case j.spec.SchemeUnsure:
		j.spec.Internal = j.isInternal()
	case j.isInternal() != j.spec.Internal:
		return providers.DoNotRetry(fmt.Errorf("the %s load balancer cannot become %s: "+cure, scheme(j.isInternal()), scheme(j.spec.Internal), awsspec.Prefix, "internal"))
	}
	return nil
}

// checkBalancer returns nil if the job may change the load balancer in vpc with these tags.
func (j *job) checkBalancer(vpc *string, t tags) error {
	if id := aws.ToString(vpc); id != "" && id != j.vpc {
		return fmt.Errorf("%s %w (it is in %s, and this cluster in %s)", j.resource(), ownership.ErrForeign, id, j.vpc)
	}
	return j.checkOwner(j.resource(), t)
}

func (j *job) status() *v1.LoadBalancerStatus {
	var hostname string
	if j.network != nil {
		hostname = aws.ToString(j.network.DNSName)
	} else {
		hostname = aws.ToString(j.classic.DNSName)
	}
	if hostname == "" {
		return &v1.LoadBalancerStatus{}
	}
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: hostname}}}
}
