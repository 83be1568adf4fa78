//go:build peers

package aws

import (
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/providers"
	_ "github.com/ballast/ballast/providers/aws"
	"github.com/ballast/ballast/test/harness"
)

const clusterName = "kubernetes"

var incumbentPrograms = filepath.Join(harness.Root(), "bin", "test", "aws-incumbent")

var buildIncumbent = sync.OnceValues(func() ([]byte, error) {
	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", incumbentPrograms+string(filepath.Separator), ".", "tool")
	command.Dir = "incumbent"
	return command.CombinedOutput()
})

func incumbentProgram(t *testing.T, name string) string {
	if output, err := buildIncumbent(); err != nil {
		t.Fatalf("building cloud-provider-aws: %v\n%s", err, output)
	}
	return filepath.Join(incumbentPrograms, name)
}

type call string

const (
	ensure call = "ensure"
	update call = "update"
	remove call = "delete"
)

// controller makes one call of the provider interface, and ends the test if it fails.
type controller func(call, *v1.Service, []*v1.Node)

func record(t *testing.T, c call, service *v1.Service, status *v1.LoadBalancerStatus, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s %s: %v", c, service.Name, err)
	}
	if c != ensure {
		return
	}
	if old := service.Status.LoadBalancer.Ingress; len(status.Ingress) != 1 || (len(old) > 0 && old[0].Hostname != status.Ingress[0].Hostname) {
		t.Fatalf("the address of %s went from %v to %v", service.Name, old, status.Ingress)
	}
	service.Status.LoadBalancer = *status
}

func startBallast(t *testing.T, config string) controller {
	balancers, _ := must(cloudprovider.InitCloudProvider("aws", config)).LoadBalancer()
	balancers.(providers.Attacher).Attach(providers.Host{Owner: "owner-1"})
	return func(c call, service *v1.Service, nodes []*v1.Node) {
		t.Helper()
		var status *v1.LoadBalancerStatus
		var err error
		switch c {
		case ensure:
			status, err = balancers.EnsureLoadBalancer(t.Context(), clusterName, service, nodes)
		case update:
			err = balancers.UpdateLoadBalancer(t.Context(), clusterName, service, nodes)
		case remove:
			err = balancers.EnsureLoadBalancerDeleted(t.Context(), clusterName, service)
		}
		record(t, c, service, status, err)
	}
}

// startIncumbent runs it as a process of its own, since it too registers "aws".
func startIncumbent(t *testing.T, config string) controller {
	command := exec.Command(incumbentProgram(t, "incumbent"), config)
	var log bytes.Buffer
	command.Stderr = &log
	input, output := must(command.StdinPipe()), must(command.StdoutPipe())
	harness.Must(t, command.Start())
	t.Cleanup(func() {
		input.Close()
		if err := command.Wait(); err != nil {
			t.Errorf("cloud-provider-aws: %v\n%s", err, &log)
		}
	})
	requests, answers := json.NewEncoder(input), json.NewDecoder(output)
	return func(c call, service *v1.Service, nodes []*v1.Node) {
		t.Helper()
		harness.Must(t, requests.Encode(struct {
			Call    call
			Service *v1.Service
			Nodes   []*v1.Node
		}{c, service, nodes}))
		var answer struct {
			Status *v1.LoadBalancerStatus
			Error  string
		}
		err := answers.Decode(&answer)
		if answer.Error != "" {
			err = errors.New("cloud-provider-aws: " + answer.Error)
		}
		record(t, c, service, answer.Status, err)
	}
}
