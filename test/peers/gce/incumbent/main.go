// Command incumbent drives cloud-provider-gcp's load balancer code for the peer
// tests. It reads one JSON request a line and writes one JSON answer a line.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	gcecloud "github.com/GoogleCloudPlatform/k8s-cloud-provider/pkg/cloud"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider-gcp/providers/gce"
)

type request struct {
	Call    string
	Service *v1.Service
	Nodes   []*v1.Node
}

type answer struct {
	Status *v1.LoadBalancerStatus
	Error  string
}

func main() {
	cloudConfig := flag.String("cloud-config", "", "path of gce.conf")
	cluster := flag.String("cluster", "", "path of a JSON file with the API server's Host, CAData, CertData and KeyData")
	flag.Parse()
	if err := serve(*cloudConfig, *cluster); err != nil {
		log.Fatal(err)
	}
}

func serve(cloudConfig, cluster string) error {
	clients, err := readCluster(cluster)
	if err != nil {
		return err
	}
	cloud, err := cloudprovider.InitCloudProvider("gce", cloudConfig)
	if err != nil {
		return err
	}
	// Its pause of a second before each wait changes no call, and would slow the tests.
	cloud.(*gce.Cloud).SetRateLimiter(&gcecloud.NopRateLimiter{})
	cloud.Initialize(clients, make(chan struct{}))
	balancer, _ := cloud.LoadBalancer()
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var req request
		if err := in.Decode(&req); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		status, err := call(balancer, req)
		reply := answer{Status: status}
		if err != nil {
			reply.Error = err.Error()
		}
		if err := out.Encode(reply); err != nil {
			return err
		}
	}
}

func call(balancer cloudprovider.LoadBalancer, req request) (*v1.LoadBalancerStatus, error) {
	const clusterName = "kubernetes"
	ctx := context.Background()
	switch req.Call {
	case "ensure":
		return balancer.EnsureLoadBalancer(ctx, clusterName, req.Service, req.Nodes)
	case "update":
		return nil, balancer.UpdateLoadBalancer(ctx, clusterName, req.Service, req.Nodes)
	case "delete":
		return nil, balancer.EnsureLoadBalancerDeleted(ctx, clusterName, req.Service)
	}
	return nil, fmt.Errorf("unknown call %q", req.Call)
}

// clientBuilder gives every caller the same credentials.
type clientBuilder struct{ config *rest.Config }

func readCluster(path string) (clientBuilder, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return clientBuilder{}, err
	}
	var cluster struct {
		Host string
		rest.TLSClientConfig
	}
	err = json.Unmarshal(text, &cluster)
	return clientBuilder{&rest.Config{Host: cluster.Host, TLSClientConfig: cluster.TLSClientConfig, QPS: -1}}, err
}

func (b clientBuilder) Config(string) (*rest.Config, error) { return b.config, nil }
func (b clientBuilder) ConfigOrDie(string) *rest.Config     { return b.config }

func (b clientBuilder) Client(string) (kubernetes.Interface, error) {
	return kubernetes.NewForConfig(b.config)
}

func (b clientBuilder) ClientOrDie(string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(b.config)
}
