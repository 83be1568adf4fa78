//go:build deploy

package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/ballast/ballast/test/harness"
)

// access is one verb on one resource or path, either granted or used.
type access struct {
	user string
	// namespace is empty for the whole cluster.
	namespace string
	rule      rbacv1.PolicyRule
}

func userName(namespace, account string) string {
	return "system:serviceaccount:" + namespace + ":" + account
}

func pathAccess(user, path string) access {
	return access{user: user, rule: rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{path}}}
}

func (a access) String() string {
	return fmt.Sprintf("%s: %s %s%s %s in %q", a.user, a.rule.Verbs, a.rule.Resources, a.rule.NonResourceURLs, a.rule.ResourceNames, a.namespace)
}

func (a access) allows(use access) bool {
	covers, _ := validation.Covers([]rbacv1.PolicyRule{a.rule}, []rbacv1.PolicyRule{use.rule})
	return covers && a.user == use.user && (a.namespace == "" || a.namespace == use.namespace)
}

// grantsIn breaks every bound role down. A wildcard would pass for used, so none may appear.
func grantsIn(t *testing.T, m manifests) (grants []access) {
	t.Helper()
	for _, kind := range []string{"ClusterRole", "Role"} {
		roles := all[rbacv1.Role](t, m, kind)
		for _, binding := range all[rbacv1.RoleBinding](t, m, kind+"Binding") {
			i := slices.IndexFunc(roles, func(role rbacv1.Role) bool {
				return kind == binding.RoleRef.Kind && role.Name == binding.RoleRef.Name && role.Namespace == binding.Namespace
			})
			if i < 0 || len(binding.Subjects) != 1 {
				t.Fatalf("the binding %s must give one account a role of the chart", binding.Name)
			}
			for _, rule := range roles[i].Rules {
				if strings.Contains(fmt.Sprint(rule), "*") {
					t.Errorf("the role %s has a wildcard: %v", roles[i].Name, rule)
				}
				for _, part := range validation.BreakdownRule(rule) {
					grants = append(grants, access{userName(binding.Subjects[0].Namespace, binding.Subjects[0].Name), binding.Namespace, part})
				}
			}
		}
	}
	return grants
}

func unused(grants, uses []access) []access {
	return slices.DeleteFunc(slices.Clone(grants), func(grant access) bool { return slices.ContainsFunc(uses, grant.allows) })
}

// ungranted finds uses that only a role from outside the chart allowed.
func ungranted(grants, uses []access) []access {
	return slices.DeleteFunc(slices.Clone(uses), func(use access) bool {
		return slices.ContainsFunc(grants, func(grant access) bool { return grant.allows(use) })
	})
}

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ["system:serviceaccounts"]}
`

// auditLog is the API server's record of what service accounts asked of it.
type auditLog struct {
	t      *testing.T
	folder string
}

func (l auditLog) flags() map[string]string {
	return map[string]string{
		"audit-policy-file": writeFile(l.t, l.folder, "policy.yaml", auditPolicy),
		"audit-log-path":    filepath.Join(l.folder, "audit.log"),
	}
}

// uses fails the test at a forbidden request. It leaves out discovery and the
// health check, which every account may read.
func (l auditLog) uses() (uses []access) {
	l.t.Helper()
	for line := range strings.Lines(readFile(l.t, l.folder, "audit.log")) {
		if !strings.HasSuffix(line, "\n") {
			break // still being written
		}
		var event auditv1.Event
		harness.Must(l.t, json.Unmarshal([]byte(line), &event))
		if event.ResponseStatus != nil && event.ResponseStatus.Code == http.StatusForbidden {
			l.t.Fatalf("forbidden: %s: %s %s", event.User.Username, event.Verb, event.RequestURI)
		}
		if object := event.ObjectRef; object != nil {
			uses = append(uses, access{event.User.Username, object.Namespace, rbacv1.PolicyRule{
				Verbs: []string{event.Verb}, APIGroups: []string{object.APIGroup},
				Resources: []string{path.Join(object.Resource, object.Subresource)}, ResourceNames: []string{object.Name},
			}})
		}
	}
	return uses
}

func TestComparisonFindsBothFaults(t *testing.T) {
	grants := grantsIn(t, render(t, "provider=aws"))
	lease := func(user, namespace, verb, name string) []access {
		return []access{{userName("kube-system", user), namespace, rbacv1.PolicyRule{
			Verbs: []string{verb}, APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, ResourceNames: []string{name},
		}}}
	}
	if renewal := lease("ballast", "kube-system", "update", "cloud-controller-manager"); len(ungranted(grants, renewal)) != 0 || len(unused(grants, renewal)) != len(grants)-1 {
		t.Errorf("%v should use exactly one of %v", renewal, grants)
	}
	for _, use := range [][]access{
		lease("other", "kube-system", "update", "cloud-controller-manager"),
		lease("ballast", "other", "update", "cloud-controller-manager"),
		lease("ballast", "kube-system", "delete", "cloud-controller-manager"),
		lease("ballast", "kube-system", "update", "other"),
	} {
		if len(ungranted(grants, use)) != 1 || len(unused(grants, use)) != len(grants) {
			t.Errorf("%v passes for granted", use)
		}
	}
}
