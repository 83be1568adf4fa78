package gce

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/google/uuid"
	"golang.org/x/oauth2"
	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ballast/ballast/internal/cloudmetrics"
)

const (
	// maxSends bounds the tries of one request; the SDK itself never resends.
	maxSends = 4
	// requestTimeout is above the two minutes that a wait may take.
	requestTimeout = 150 * time.Second
)

type client struct {
	api        *compute.Service
	firstPause time.Duration
}

func newClient(ctx context.Context, c *config, transport http.RoundTripper, firstPause time.Duration) (*client, error) {
	tokens, err := c.tokenSource()
	if err != nil {
		return nil, err
	}
	options := []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: &oauth2.Transport{Source: tokens, Base: transport}})}
	if c.APIEndpoint != "" {
		options = append(options, option.WithEndpoint(c.APIEndpoint))
	}
	api, err := compute.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	api.UserAgent = "ballast"
	return &client{api, firstPause}, nil
}

// The shapes of the SDK's generated calls.
type (
	readCall[Call, Answer any] interface {
		Context(context.Context) Call
		Do(...googleapi.CallOption) (*Answer, error)
	}
	listCall[Call, Page any] interface {
		readCall[Call, Page]
		PageToken(string) Call
	}
	writeCall[Call any] interface {
		readCall[Call, compute.Operation]
		RequestId(string) Call
	}
)

// read sends a request until it has an answer that a resend would not change.
func read[Call readCall[Call, Answer], Answer any](ctx context.Context, c *client, method string, call Call) (*Answer, error) {
	for sends := 1; ; sends++ {
		bounded, cancel := context.WithTimeout(ctx, requestTimeout)
		answer, err := call.Context(bounded).Do()
		cancel()
		err = fromCall(method, err)
		cloudmetrics.Request(providerName, method, isThrottled(err))
		if sends == maxSends || !worthResending(err) || !pause(ctx, c.firstPause<<(sends-1)) {
			return answer, err
		}
	}
}

// find returns nil for a resource that does not exist.
func find[Call readCall[Call, Answer], Answer any](ctx context.Context, c *client, method string, call Call) (*Answer, error) {
	answer, err := read(ctx, c, method, call)
	if isNotFound(err) {
		return nil, nil
	}
	return answer, err
}

// list hands each page to take, which returns the token of the next.
func list[Call listCall[Call, Page], Page any](ctx context.Context, c *client, method string, call Call, take func(*Page) string) error {
	for {
		page, err := read(ctx, c, method, call)
		if err != nil {
			return err
		}
		next := take(page)
		if next == "" {
			return nil
		}
		call = call.PageToken(next)
	}
}

var errDryRun = errors.New("a dry run makes no change")

// write makes one change and waits for it. All its resends carry one request
// ID, so Compute Engine makes the change once.
func write[Call writeCall[Call]](ctx context.Context, s *session, method string, call Call) error {
	operation, err := read(ctx, s.client, method, call.RequestId(uuid.NewString()))
	if err != nil {
		return err
	}
	done, err := s.await(ctx, operation)
	if err != nil {
		s.record.unfinished = operation
		// Flattened, or a wait's 404 or 403 would pass for the change's own.
		return &waitError{err.Error(), isThrottled(err), isDenied(err)}
	}
	return fromOperation(method, done)
}

// remove is write for a deletion, which has succeeded if the resource is gone.
func remove[Call writeCall[Call]](ctx context.Context, s *session, method string, call Call) error {
	if err := write(ctx, s, method, call); !isNotFound(err) {
		return err
	}
	return nil
}

// waitError means that a change was accepted and its outcome is unknown.
type waitError struct {
	message           string
	throttled, denied bool
}

func (e *waitError) Error() string    { return e.message }
func (e *waitError) Throttled() bool  { return e.throttled }
func (e *waitError) NeedsAdmin() bool { return e.denied }

// await returns the operation once it is DONE. A wait may return before that,
// even at once.
func (c *client) await(ctx context.Context, operation *compute.Operation) (_ *compute.Operation, err error) {
	for waits := 0; operation.Status != "DONE"; waits++ {
		if waits > 0 && !pause(ctx, c.firstPause) {
			return nil, ctx.Err()
		}
		project := partAfter(operation.SelfLink, "projects")
		switch {
		case operation.Zone != "":
			operation, err = read(ctx, c, "zoneOperations.wait", c.api.ZoneOperations.Wait(project, lastPart(operation.Zone), operation.Name))
		case operation.Region != "":
			operation, err = read(ctx, c, "regionOperations.wait", c.api.RegionOperations.Wait(project, lastPart(operation.Region), operation.Name))
		default:
			operation, err = read(ctx, c, "globalOperations.wait", c.api.GlobalOperations.Wait(project, operation.Name))
		}
		if err != nil {
			return nil, err
		}
	}
	return operation, nil
}

// untilFresh repeats a read and its write while the fingerprint goes stale between them.
func untilFresh(readAndWrite func() error) (err error) {
	for range maxSends {
		if err = readAndWrite(); !isStale(err) {
			break
		}
	}
	return err
}

// pause returns false if ctx ended first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait.Jitter(length, 0.5)):
		return ctx.Err() == nil
	}
}
