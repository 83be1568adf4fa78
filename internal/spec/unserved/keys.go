package unserved

import (
	"path"
	"slices"
	"strings"
)

// Every pattern here is in lower case, and * stands for any text without a slash.

const (
	beta      = "service.beta.kubernetes.io/"
	awsPrefix = beta + "aws-load-balancer-"
)

// Product is a load-balancer product and the patterns of its Service annotations.
type Product struct {
	Name string
	Keys []string
}

// Products lists only keys that a load balancer's controller reads. The keys of
// Ingress, DNS and the cluster's own network work whoever makes the load balancer.
var Products = []Product{
	{"AWS, Azure, Alibaba, Baidu, DigitalOcean, Exoscale, Linode, OpenStack, Oracle, Scaleway, Vultr and others", []string{beta + "*"}},
	{"IBM, Tencent and others", []string{"service.kubernetes.io/*load-balancer*", "service.kubernetes.io/*loadbalancer*", "service.alpha.kubernetes.io/*load-balancer*"}},
	{"Calico", []string{"projectcalico.org/loadbalancerips", "projectcalico.org/ipv?pools"}},
	{"Cilium", []string{"lbipam.cilium.io/*", "io.cilium/lb-ipam-*"}},
	{"Civo", []string{"kubernetes.civo.com/*"}},
	{"Google Cloud", []string{"networking.gke.io/*load-balanc*", "networking.gke.io/l4*", "*cloud.google.com/load-balancer-*", "cloud.google.com/network-tier", "cloud.google.com/l4-rbs"}},
	{"Hetzner", []string{"load-balancer.hetzner.cloud/*"}},
	{"Huawei", []string{"kubernetes.io/elb.*"}},
	{"K3s", []string{"svccontroller.k3s.cattle.io/*"}},
	{"kube-vip", []string{"kube-vip.io/*"}},
	{"LoxiLB", []string{"loxilb.io/*"}},
	{"MetalLB", []string{"metallb.io/*", "metallb.universe.tf/*"}},
	{"OpenELB", []string{"lb.kubesphere.io/*", "*.openelb.kubesphere.io/*"}},
	{"OpenStack", []string{"loadbalancer.openstack.org/*"}},
	{"Oracle", []string{"oci.oraclecloud.com/*", "oci-load-balancer.oraclecloud.com/*", "oci-network-load-balancer.oraclecloud.com/*"}},
	{"OVHcloud", []string{"loadbalancer.ovhcloud.com/*"}},
	{"PureLB", []string{"purelb.io/*"}},
	{"STACKIT", []string{"lb.stackit.cloud/*"}},
	{"Tencent", []string{"service.cloud.tencent.com/*", "service.kubernetes.io/tke-existed-lbid"}},
	{"Yandex", []string{"yandex.cloud/*"}},
}

// statusKeys are written by the products' controllers, so they ask for nothing.
var statusKeys = []string{
	"metallb.*/ip-allocated-from-pool",
	"kube-vip.io/viphost", "kube-vip.io/hwaddr", "kube-vip.io/requestedip", "kube-vip.io/active-endpoint*",
	"purelb.io/allocated-*", "purelb.io/announcing-*", "purelb.io/pool-type",
	"loadbalancer.openstack.org/load-balancer-address", "loadbalancer.openstack.org/load-balancer-id",
	"load-balancer.hetzner.cloud/id", "load-balancer.hetzner.cloud/ipv4", "load-balancer.hetzner.cloud/ipv6",
	"kubernetes.civo.com/cluster-id", "kubernetes.civo.com/loadbalancer-id", "kubernetes.civo.com/loadbalancer-name",
	"service.kubernetes.io/loadbalance-id", "service.cloud.tencent.com/sync-*", "service.cloud.tencent.com/status.*",
	beta + "scw-loadbalancer-id", beta + "exoscale-loadbalancer-id", beta + "vultr-loadbalancer-id",
}

// IsLoadBalancerKey reports whether key asks some product's load balancer for something.
func IsLoadBalancerKey(key string) bool {
	key = strings.ToLower(key)
	return slices.ContainsFunc(Products, func(product Product) bool { return matchesAny(product.Keys, key) }) && !matchesAny(statusKeys, key)
}

// requests says what the keys of Products ask for. The first match decides.
var requests = []struct {
	asks request
	// unless holds the values that ask for what happens anyway.
	unless []string
	keys   []string
}{
	{internalOnly, off, []string{
		"*/*load-balancer-internal", "*/*loadbalancer-internal", "*/*-internal-load-balancer", "*/internal", "*/internal-lb",
		"*/cce-load-balancer-internal-vpc", "*/qcloud-loadbalancer-internal-subnetid", "*/scw-loadbalancer-private",
		"*/disable-public-network",
	}},
	{internalOnly, []string{"external", "public", "internet", "internet-facing"}, []string{
		"*/aws-load-balancer-scheme", "networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type", "yandex.cloud/load-balancer-type",
		"*/ibm-load-balancer-cloud-provider-ip-type", "*/ali*-loadbalancer-address-type", "*/do-loadbalancer-network",
	}},
	{limitedAccess, off, []string{
		"*/*source-ranges", "*/*allowed-sources", "*/azure-allowed-*", "*/do-loadbalancer-allow-rules", "*/do-loadbalancer-deny-rules",
		"*/*firewall-*", "*/*-acl-*", "*/elb.acl-*", "*/*security-group*",
	}},
	{tlsTermination, off, []string{
		"*/*ssl-cert", "*/*-cert-id", "*/*certificate*", "*/*tls-secret", "*/*tls-container-ref",
	}},
	{proxyProtocol, off, []string{"*/*proxy-protocol*", "*/*proxyprotocol"}},
	{fixedAddress, nil, []string{
		"*/loadbalancerips", "lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips", "purelb.io/addresses", "loxilb.io/staticip",
		"*/azure-load-balancer-ipv?", "*/azure-pip-name*", "*/*load-balancer-ip-addresses", "*/*-eip-allocations", "*/*-private-ipv4-addresses",
		"*/linode-loadbalancer-reserved-ipv4", "*/scw-loadbalancer-ip-ids", "lb.stackit.cloud/external-address",
	}},
}

var off = []string{"false", "f", "0", "no", "n", "off", "none"}

// requestOf takes a key and its trimmed value, both in lower case.
func requestOf(key, value string) request {
	if value == "" {
		return nothing
	}
	for _, r := range requests {
		if !matchesAny(r.keys, key) {
			continue
		}
		if slices.Contains(r.unless, value) {
			return nothing
		}
		return r.asks
	}
	return otherSetting
}

func matchesAny(patterns []string, key string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, key) // a test checks the patterns
		return matches
	})
}
