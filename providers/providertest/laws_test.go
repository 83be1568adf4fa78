package providertest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type flaw string

const (
	rewrites             flaw = "rewrites what is right"
	ignoresNodes         flaw = "ignores node updates"
	plansByDoing         flaw = "plans by doing"
	leavesAPart          flaw = "leaves a part"
	deletesEverything    flaw = "deletes everything"
	ignoresOwners        flaw = "ignores owners"
	trustsWhatExists     flaw = "takes any part for the whole"
	findsPartsByRoot     flaw = "finds parts only through the root"
	prunesOnlyWhenAdding flaw = "prunes only when adding"
)

var caughtBy = map[string]flaw{
	"a second sync writes nothing":                      rewrites,
	"backends follow the nodes":                         ignoresNodes,
	"planning writes nothing":                           plansByDoing,
	"deletion leaves nothing":                           leavesAPart,
	"a neighbour stays untouched":                       deletesEverything,
	"another owner's resources stay untouched":          ignoresOwners,
	"a failure at any call of a creation converges":     trustsWhatExists,
	"a failure at any call of a creation leaks nothing": findsPartsByRoot,
	"a failure at any call of an edit converges":        prunesOnlyWhenAdding,
	"a failure at any call of a deletion converges":     findsPartsByRoot,
}

const flawVariable = "PROVIDERTEST_FLAW"

func TestToy(t *testing.T) {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "uid"},
		Spec:       v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 80, NodePort: 30080}}},
	}
	Run(t, service, func(*testing.T) Cloud {
		return &toyCloud{flaw: flaw(os.Getenv(flawVariable)), owners: map[string]string{}}
	})
}

// A failing test cannot be caught in its own process, so TestToy runs in another.
func TestEveryLawCatchesAFlaw(t *testing.T) {
	for _, law := range laws {
		toy := exec.Command(os.Args[0], "-test.run=^TestToy$")
		toy.Env = append(os.Environ(), flawVariable+"="+string(caughtBy[law.name]))
		output, _ := toy.CombinedOutput()
		if failure := "--- FAIL: TestToy/" + strings.ReplaceAll(law.name, " ", "_") + " ("; !strings.Contains(string(output), failure) {
			t.Errorf("the law %q passes a provider that %q:\n%s", law.name, caughtBy[law.name], output)
		}
	}
}
