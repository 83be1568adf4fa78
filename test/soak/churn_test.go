//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/test/harness"
)

const (
	churnedNames = 30
	editGap      = 50 * time.Millisecond
)

// churn edits a few names over and over, so that they are often reused. Read
// its counts only after stop.
type churn struct {
	cluster *harness.Cluster
	random  *rand.Rand
	stop    func()

	edits, forced int
}

func startChurn(t *testing.T, cluster *harness.Cluster, random *rand.Rand) *churn {
	stopping, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	c := &churn{cluster: cluster, random: random, stop: func() { cancel(); <-done }}
	t.Cleanup(c.stop)
	go func() {
		defer close(done)
		for ; stopping.Err() == nil; time.Sleep(editGap) {
			// Edits fail while the API server is away, or when they race with the controller.
			if err := c.edit(t.Context()); err == nil {
				c.edits++
			} else if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
				t.Logf("an edit was refused: %v", err)
			}
		}
	}()
	return c
}

func (c *churn) edit(ctx context.Context) error {
	services := c.cluster.Services()
	name, roll := fmt.Sprint("churned-", c.random.IntN(churnedNames)), c.random.IntN(20)
	if roll == 0 {
		return c.cordon(ctx)
	}
	service, err := services.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = services.Create(ctx, &v1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 8080}}},
		}, metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	switch {
	case roll <= 5:
		return services.Delete(ctx, name, metav1.DeleteOptions{})
	case roll <= 7:
		return c.forceDelete(ctx, name)
	case roll <= 8:
		service.Finalizers = nil
	case roll <= 11 && service.Spec.Type == v1.ServiceTypeLoadBalancer:
		service.Spec.Type = v1.ServiceTypeClusterIP
	case roll <= 14:
		service.Spec.Type = v1.ServiceTypeLoadBalancer
	default:
		service.Spec.Ports[0].Port = 8080 + c.random.Int32N(100)
	}
	_, err = services.Update(ctx, service, metav1.UpdateOptions{})
	return err
}

// forceDelete leaves an orphan whenever no leader is watching.
func (c *churn) forceDelete(ctx context.Context, name string) error {
	services := c.cluster.Services()
	if err := services.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	_, err := services.Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	if err == nil {
		c.forced++
	}
	return err
}

// cordon spares worker-1, so that a node is always eligible.
func (c *churn) cordon(ctx context.Context) error {
	name, patch := fmt.Sprint("worker-", 2+c.random.IntN(2)), fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, c.random.IntN(2) == 0)
	_, err := c.cluster.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
