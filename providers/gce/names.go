package gce

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// names gives the names and descriptions that cloud-provider-gcp uses. They are
// stored in users' projects, so none may change.
type names struct {
	// name is that of the load balancer's rule, address, pool, backend service and own check.
	name        string
	serviceName string
	cluster     string
}

func nameForUID(uid types.UID) string {
	name := "a" + strings.ReplaceAll(string(uid), "-", "")
	return name[:min(len(name), 32)]
}

// secondRuleName is Ballast's own: the rule for an external Service's other protocol.
func (n names) secondRuleName() string { return n.name + "-2" }

// standbyPoolName and markerName are Ballast's own too, and exist only during a change.
func (n names) standbyPoolName() string { return n.name + "-standby" }
func (n names) markerName() string      { return n.name + markerSuffix }

func (n names) trafficFirewall() string { return "k8s-fw-" + n.name }
func (n names) denyFirewall() string    { return n.trafficFirewall() + "-deny" }
func (n names) sharedCheck() string     { return "k8s-" + n.cluster + "-node" }

func (n names) ownCheckFirewall(scheme gcespec.Scheme) string {
	if scheme == gcespec.Internal {
		return n.name + "-hc"
	}
	return "k8s-" + n.name + "-http-hc"
}

func (n names) sharedCheckFirewall(scheme gcespec.Scheme) string {
	if scheme == gcespec.Internal {
		return n.sharedCheck() + "-hc"
	}
	return n.sharedCheck() + "-http-hc"
}

func (n names) group() string {
	if n.cluster == "" {
		return "k8s-ig"
	}
	return "k8s-ig--" + n.cluster
}

func (n names) sharedBackend(protocol v1.Protocol, clientIP bool) string {
	// The start of the SHA-1 of the Service's session affinity.
	hash := "6eef6648406c333a"
	if clientIP {
		hash = "1668fd70f588116e"
	}
	return fmt.Sprintf("k8s-%s-internal-%s-nmv1-%s", n.cluster, strings.ToLower(string(protocol)), hash)
}

func (n names) sharedBackends() []string {
	return []string{
		n.sharedBackend(v1.ProtocolTCP, false), n.sharedBackend(v1.ProtocolTCP, true),
		n.sharedBackend(v1.ProtocolUDP, false), n.sharedBackend(v1.ProtocolUDP, true),
	}
}

const serviceNameKey = "kubernetes.io/service-name"

// Descriptions are compared as text by cloud-provider-gcp, spaces included.
func describe(name string) string { return fmt.Sprintf(`{%q:%q}`, serviceNameKey, name) }

// holdField tells an address that Ballast made from one that cloud-provider-gcp left behind.
const holdField = "ballast.dev/hold"

func (n names) describeWith(field string) string {
	return fmt.Sprintf(`{%q:%q,%q:"true"}`, serviceNameKey, n.serviceName, field)
}

func (n names) describeFirewall(ip string) string {
	return fmt.Sprintf(`{%q:%q, "kubernetes.io/service-ip":%q}`, serviceNameKey, n.serviceName, ip)
}

func (n names) describeCluster() string {
	return fmt.Sprintf(`{"kubernetes.io/cluster-id":%q}`, n.cluster)
}

// Links come back under another host than the one that is called, and may name
// a project by number, so they are only ever compared in parts.

func lastPart(link string) string { return link[strings.LastIndex(link, "/")+1:] }

// partAfter returns the part of a link that follows collection, or "".
func partAfter(link, collection string) string {
	_, rest, _ := strings.Cut("/"+link, "/"+collection+"/")
	part, _, _ := strings.Cut(rest, "/")
	return part
}

// projectPath returns a link from "projects/" on, or "".
func projectPath(link string) string {
	if _, rest, found := strings.Cut("/"+link, "/projects/"); found {
		return "projects/" + rest
	}
	return ""
}

func regionOf(zone string) string { return zone[:max(strings.LastIndex(zone, "-"), 0)] }
