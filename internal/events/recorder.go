package events

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
)

// component is the stock controller's, so that filters on the source keep working.
const component = "service-controller"

// Recorder logs each event once and sends it to the API server.
type Recorder struct {
	logger   klog.Logger
	recorder record.EventRecorder
}

// NewRecorder records until ctx ends. It shares config's rate limiter, and takes
// from it only what no other request is waiting for.
func NewRecorder(ctx context.Context, config *rest.Config) (*Recorder, error) {
	config = rest.CopyConfig(config)
	if config.RateLimiter != nil {
		config.RateLimiter = yielding{config.RateLimiter, ctx.Done()}
	}
	client, err := corev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// A budget for each reason, so that progress cannot crowd out the outcome.
		SpamKeyFunc: func(event *v1.Event) string { return string(event.InvolvedObject.UID) + event.Reason },
		BurstSize:   100,
		QPS:         0.1,
	}))
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: client.Events("")})
	return &Recorder{klog.FromContext(ctx), broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: component})}, nil
}

// Record never blocks.
func (r *Recorder) Record(service *v1.Service, event Event) {
	r.logger.Info(event.Message, "service", klog.KObj(service), "type", event.Reason.Type, "reason", event.Reason.Name)
	r.recorder.Event(service, event.Reason.Type, event.Reason.Name, event.Message)
}

// yielding never reserves a token, so every caller that does goes first.
type yielding struct {
	flowcontrol.RateLimiter
	done <-chan struct{}
}

func (y yielding) Wait(context.Context) error {
	for !y.TryAccept() {
		select {
		case <-y.done:
			return context.Canceled
		case <-time.After(time.Duration(float32(time.Second) / y.QPS())):
		}
	}
	return nil
}
