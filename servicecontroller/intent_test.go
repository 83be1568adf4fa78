package servicecontroller

import (
	"reflect"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/randfill"
)

func drawService(t *rapid.T) *v1.Service {
	service := &v1.Service{}
	filler := randfill.NewWithSeed(rapid.Int64().Draw(t, "seed")).NilChance(0).NumElements(2, 3)
	filler.Fill(&service.Spec)
	filler.Fill(&service.Annotations)
	return service
}

func TestIntentHidesNoChangeThatMatters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		service, donor := drawService(t), drawService(t)
		for i := range reflect.TypeFor[v1.ServiceSpec]().NumField() {
			edited := service.DeepCopy()
			reflect.ValueOf(&edited.Spec).Elem().Field(i).Set(reflect.ValueOf(donor.Spec).Field(i))
			if !equality.Semantic.DeepEqual(service, edited) && (intentOf(service) == intentOf(edited) || len(editedFields(service, edited)) != 1) {
				t.Fatalf("a change of spec field %d is hidden", i)
			}
		}
		key := rapid.String().Draw(t, "annotation")
		edited := service.DeepCopy()
		edited.Annotations[key] = rapid.String().Draw(t, "value")
		if !equality.Semantic.DeepEqual(service, edited) && intentOf(service) == intentOf(edited) {
			t.Fatalf("a change of annotation %q is hidden", key)
		}
	})
}

func TestIntentIgnoresBookkeeping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		service := drawService(t)
		edited := service.DeepCopy()
		edited.Annotations["kubectl.kubernetes.io/last-applied-configuration"] = "{}"
		edited.ResourceVersion, edited.Finalizers, edited.Labels = "2", []string{"a"}, map[string]string{"a": "b"}
		edited.Status.Conditions = []metav1.Condition{{Type: "Other"}}
		slices.Reverse(edited.Spec.LoadBalancerSourceRanges)
		if intentOf(service) != intentOf(edited) {
			t.Fatal("bookkeeping changed the intent")
		}
	})
}
