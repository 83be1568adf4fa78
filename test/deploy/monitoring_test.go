//go:build deploy

package deploy

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/test/harness"
)

type prometheusRule struct {
	Spec struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
}

// dashboardQueries returns plain PromQL, with Grafana's variables filled in.
func dashboardQueries(t *testing.T, m manifests, job string) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	config := only[v1.ConfigMap](t, m, "ConfigMap")
	harness.Must(t, json.Unmarshal([]byte(config.Data["ballast.json"]), &dashboard))
	if len(dashboard.Panels) == 0 || config.Labels["grafana_dashboard"] != "1" {
		t.Fatalf("Grafana would show nothing of %s", config.Name)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$job", job, "$__rate_interval", "5m").Replace(target.Expr))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).ReplaceAllString(variable.Query, "count by ($2) ($1)"))
		}
	}
	return queries
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	run(t, "promtool", "test", "rules", "testdata/alerts_test.yaml")
}

func TestEachAlertHasATestAndARunbook(t *testing.T) {
	tests, manual := readFile(t, "testdata/alerts_test.yaml"), readFile(t, harness.Root(), "docs", "monitoring.md")
	alerts := only[prometheusRule](t, render(t, "provider=aws,"+allMonitoring), "PrometheusRule").Spec.Groups[0].Rules
	if runbooks := strings.Count(manual, "\n### Ballast"); runbooks != len(alerts) {
		t.Errorf("%d runbooks for %d alerts", runbooks, len(alerts))
	}
	for _, alert := range alerts {
		expect(t, map[string]bool{
			alert.Alert + " has a test":    strings.Contains(tests, "- alertname: "+alert.Alert+"\n"),
			alert.Alert + " has a runbook": strings.Contains(manual, "\n### "+alert.Alert+"\n"),
			alert.Alert + " links to it":   strings.HasSuffix(alert.Annotations["runbook_url"], "/docs/monitoring.md#"+strings.ToLower(alert.Alert)),
		})
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t, render(t, "provider=aws,"+allMonitoring), "ballast") {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	run(t, "promtool", "check", "rules", writeFile(t, t.TempDir(), "rules.yaml", rules))
}

func TestEveryQueryMatchesARealScrape(t *testing.T) {
	r := install(t, installOptions{provider: "aws", name: "edge"})
	leader := r.startPod()
	r.AddNode(r.cloud.addMachine("first"))
	r.CreateService("web")
	r.WaitReason("web", condition.Ready)
	scrape, _ := leader.scrape()

	// The operator names the job after the Service.
	job := only[v1.Service](t, r.manifests, "Service").Name
	queries := dashboardQueries(t, r.manifests, job)
	for _, alert := range only[prometheusRule](t, r.manifests, "PrometheusRule").Spec.Groups[0].Rules {
		queries = append(queries, alert.Expr)
	}
	for _, query := range queries {
		if err := findSeries(query, job, scrape); err != nil {
			t.Errorf("%s: %v", query, err)
		}
	}
	for _, query := range []string{
		`rate(ballast_no_such_total[5m])`, `ballast_orphans > 0 or ballast_orphan`, `ballast_services{reason="Unready"}`,
		`ballast_services{job="ballast"}`, `sum by (outcome) (ballast_services)`, `vector(1)`,
	} {
		if findSeries(query, job, scrape) == nil {
			t.Errorf("the faulty query %s passes", query)
		}
	}

	standby := r.startPod()
	standby.passProbes()
	harness.Eventually(t, func() error {
		const status = "\nleader_election_master_status{name=\"cloud-controller-manager\"} "
		if waiting, _ := standby.scrape(); !strings.Contains(waiting, status+"0\n") || !strings.Contains(scrape, status+"1\n") {
			return fmt.Errorf("the replicas do not report%s1 and 0", status)
		}
		return nil
	})
	for who, token := range map[string]string{"nobody": "", "another account": r.token(r.deployment.Spec.Template.Spec.ServiceAccountName)} {
		if _, err := leader.get("https", "https", "/metrics", token); err == nil || !strings.Contains(err.Error(), "403") {
			t.Errorf("/metrics as %s: %v, want 403", who, err)
		}
	}
}

var (
	grouping = regexp.MustCompile(`\bby \(([^)]*)\)`)
	// What is left of a query without these is its selectors and numbers.
	notSelectors = regexp.MustCompile(`\w+\s*(by\s*\([^)]*\)\s*)?\(|\[\w+\]|\b(or|and|unless)\b`)
	selector     = regexp.MustCompile(`([a-zA-Z_:][\w:]*)(?:\{([^}]*)\})?`)
)

// findSeries wants a line in the scrape for each selector, with the labels that
// the query matches or groups by. It knows only the PromQL that deploy/ uses.
func findSeries(query, job, scrape string) error {
	var grouped []string
	for _, group := range grouping.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(group[1], ", ") {
			grouped = append(grouped, label+"=")
		}
	}
	selectors := selector.FindAllStringSubmatch(notSelectors.ReplaceAllString(query, " "), -1)
	if len(selectors) == 0 {
		return fmt.Errorf("no metric is named in %q", query)
	}
	for _, s := range selectors {
		name, wanted := s[1], append(strings.Split(s[2], ","), grouped...)
		if !slices.ContainsFunc(strings.Split(scrape, "\n"), func(line string) bool {
			// Prometheus adds these two.
			labels := fmt.Sprintf("%s job=%q instance=", line, job)
			return (strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")) &&
				!slices.ContainsFunc(wanted, func(label string) bool { return !strings.Contains(labels, label) })
		}) {
			return fmt.Errorf("the scrape has no %s with %q", name, wanted)
		}
	}
	return nil
}
