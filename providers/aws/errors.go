package aws

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"k8s.io/cloud-provider/api"

	"github.com/ballast/ballast/providers"
)

// settleDelay is the wait for something that AWS is still doing.
const settleDelay = 15 * time.Second

const addressCure = "disassociate the Elastic IP or free the private address, or name another"

var (
	deniedCodes     = []string{"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
	credentialCodes = []string{"AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClientException", "OptInRequired"}
	// Only an edit of the Service can mend these.
	permanentCodes = []string{"InvalidScheme", "SSLPolicyNotFound", "UnsupportedProtocol", "IncompatibleProtocols", "DuplicateTagKeys"}
	// The cause of these may lie outside the Service, such as in a subnet or a bucket's policy.
	outsideCodes = []string{"ValidationError", "InvalidConfigurationRequest", "InvalidSubnet", "SubnetNotFound", "AllocationIdNotFound", "AvailabilityZoneNotSupported"}
	// These say that a read was behind, or that a resource is still held.
	inProgressCodes = []string{
		"ResourceInUse", "DependencyViolation", "PriorRequestNotComplete", "DuplicateListener", "DuplicateLoadBalancerName",
		"DuplicateTargetGroupName", "InvalidGroup.Duplicate", "InvalidGroup.NotFound", "InvalidSecurityGroup",
	}
	adminCures = map[string]string{
		"SecurityGroupLimitExceeded": `raise the VPC quota "VPC security groups per Region"`,
		"TooManyLoadBalancers":       "raise the Elastic Load Balancing quota of load balancers per Region",
		"TooManyTargetGroups":        `raise the Elastic Load Balancing quota "Target Groups per Region"`,
		"TooManyTargets":             "raise the Elastic Load Balancing quota of targets, or narrow the nodes with " + providers.NodeSelectorAnnotation,
		"CertificateNotFound":        "check that the certificate exists in this region and has been issued",
		"OperationNotPermitted":      "lift what forbids it, such as deletion protection or a limit on the account",
	}
	// ResourceInUse from these calls lasts until a person acts.
	inUseCures = map[string]string{
		"DeleteLoadBalancer": "remove the load balancer from the VPC endpoint service, or whatever else holds it",
		"CreateLoadBalancer": addressCure,
		"SetSubnets":         addressCure,
	}

	// AWS gives one code to many causes, and only the message tells them apart.
	badValue      = regexp.MustCompile(`failed to satisfy constraint`)
	notSettledYet = regexp.MustCompile(`(?i)multiple subnets in the same|security groups are invalid`)

	deniedAction = regexp.MustCompile(`perform: ([a-z0-9]+:[A-Za-z]+)`)
	requestID    = regexp.MustCompile(`(?i)[,;(]? *request ?id: [^ ,;)]*\)?`)
)

func codeOf(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

func hasCode(err error, codes ...string) bool { return slices.Contains(codes, codeOf(err)) }

// ignoring returns nil for an error with one of the codes.
func ignoring(err error, codes ...string) error {
	if hasCode(err, codes...) {
		return nil
	}
	return err
}

// isRefusal reports whether AWS answered no, so that the call surely had no effect.
func isRefusal(err error) bool {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	return ok && codeOf(err) != "" && (answer.HTTPStatusCode() < http.StatusInternalServerError || isThrottle(err))
}

// joinErrors keeps both on one line, with the class of the first.
func joinErrors(first, second error) error { return fmt.Errorf("%w; also: %s", first, second.Error()) }

func isThrottle(err error) bool {
	_, listed := retry.DefaultThrottleErrorCodes[codeOf(err)]
	// The SDK lists PriorRequestNotComplete, but in load balancing it concerns one resource.
	return (listed && !hasCode(err, "PriorRequestNotComplete")) || hasCode(err, "DependencyThrottle")
}

func inProgress(format string, args ...any) error {
	return api.NewRetryError(fmt.Sprintf(format, args...), settleDelay)
}

// failedCall returns the innermost call in err, which may be one for credentials.
func failedCall(err error) *smithy.OperationError {
	var call *smithy.OperationError
	for {
		inner, ok := errors.AsType[*smithy.OperationError](err)
		if !ok {
			return call
		}
		call, err = inner, inner.Err
	}
}

// explain gives an SDK error its class and a text that is the same on each
// attempt. Any other error is returned as it is.
func explain(err error) error {
	call := failedCall(err)
	if call == nil {
		return err
	}
	refusal, ok := errors.AsType[smithy.APIError](call.Err)
	if !ok {
		return fmt.Errorf("%s failed: %w", call.OperationName, rootCause(call.Err))
	}
	code := refusal.ErrorCode()
	message := strings.Join(strings.Fields(requestID.ReplaceAllString(refusal.ErrorMessage(), "")), " ")
	plain := fmt.Errorf("%s: %s: %.300s", call.OperationName, code, strings.TrimSuffix(message, "."))
	switch {
	case isThrottle(refusal):
		return providers.Throttled(fmt.Errorf("%s: AWS is limiting the rate of requests", call.OperationName))
	case slices.Contains(deniedCodes, code):
		return providers.NeedsAdmin(fmt.Errorf("the controller's IAM role lacks the permission %s", permission(call, message)))
	case slices.Contains(credentialCodes, code):
		return providers.NeedsAdmin(fmt.Errorf("%s: %s: AWS does not accept the controller's credentials", call.OperationName, code))
	case slices.Contains(permanentCodes, code), code == "ValidationError" && badValue.MatchString(message):
		return providers.DoNotRetry(plain)
	case code == "ResourceInUse" && inUseCures[call.OperationName] != "":
		return providers.NeedsAdmin(fmt.Errorf("%w; %s", plain, inUseCures[call.OperationName]))
	case slices.Contains(inProgressCodes, code), notSettledYet.MatchString(message):
		return inProgress("waiting for AWS: %v", plain)
	case slices.Contains(outsideCodes, code):
		return providers.NeedsAdmin(plain)
	case adminCures[code] != "":
		return providers.NeedsAdmin(fmt.Errorf("%w; %s", plain, adminCures[code]))
	case strings.HasPrefix(code, "TooMany"), strings.HasSuffix(code, "LimitExceeded"):
		return providers.NeedsAdmin(fmt.Errorf("%w; raise that quota", plain))
	}
	return plain
}

// permission prefers the action that AWS names, since one call can need several.
func permission(call *smithy.OperationError, message string) string {
	if named := deniedAction.FindStringSubmatch(message); named != nil {
		return named[1]
	}
	service := strings.ToLower(strings.ReplaceAll(call.ServiceID, " ", ""))
	return strings.TrimSuffix(service, "v2") + ":" + call.OperationName
}

// rootCause drops the SDK's wrapping, with its request IDs and port numbers.
func rootCause(err error) error {
	for {
		if lookup, ok := err.(*net.DNSError); ok { //nolint:errorlint // this is the unwrapping itself
			return fmt.Errorf("cannot resolve %s", lookup.Name)
		}
		inner := errors.Unwrap(err)
		if inner == nil {
			return err
		}
		err = inner
	}
}
