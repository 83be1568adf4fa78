// Command incumbent lets a test call cloud-provider-aws as its controller would.
// It takes a cloud-config file as its argument and one JSON request at a time
// on standard input, and answers each on standard output.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	_ "k8s.io/cloud-provider-aws/pkg/providers/v1"
)

const clusterName = "kubernetes"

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
	if len(os.Args) != 2 {
		log.Fatal("usage: incumbent CLOUD-CONFIG")
	}
	cloud, err := cloudprovider.InitCloudProvider("aws", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	balancers, _ := cloud.LoadBalancer()
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next request
		if err := requests.Decode(&next); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		status, err := serve(context.Background(), balancers, next)
		reply := answer{Status: status}
		if err != nil {
			reply.Error = err.Error()
		}
		if err := answers.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

func serve(ctx context.Context, balancers cloudprovider.LoadBalancer, r request) (*v1.LoadBalancerStatus, error) {
	switch r.Call {
	case "ensure":
		return balancers.EnsureLoadBalancer(ctx, clusterName, r.Service, r.Nodes)
	case "update":
		return nil, balancers.UpdateLoadBalancer(ctx, clusterName, r.Service, r.Nodes)
	case "delete":
		return nil, balancers.EnsureLoadBalancerDeleted(ctx, clusterName, r.Service)
	}
	return nil, fmt.Errorf("unknown call %q", r.Call)
}
