package providertest

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
)

// Traffic is a Cloud that can tell where a client's packets would go. The laws
// about outages and source ranges apply only to a Cloud that implements it.
type Traffic interface {
	// Serves reports whether a new connection from client to a port of the
	// Service's load balancer would reach a node now: an address and a listener
	// exist, every firewall on the way admits the client, and a backend can take
	// it. Only the Service's namespace, name and UID count. It makes no call
	// that FailCall or Writes would count.
	Serves(service *v1.Service, client netip.Addr, protocol v1.Protocol, port int32) bool
	// AfterEachWrite has check called whenever a write has taken effect, until
	// stop is called. Check may call Serves.
	AfterEachWrite(check func()) (stop func())
}

// Editor is a Cloud whose provider has settings of its own, such as annotations.
// If it also implements Traffic, its edits are tried beside the usual ones.
type Editor interface {
	Edits() []Edit
}

// Edit is a change to the Service that was given to Run.
type Edit struct {
	Name string
	// Before prepares the Service from which the load balancer is made. It may be nil.
	Before func(*v1.Service)
	// Change is the edit itself.
	Change func(*v1.Service)
}
