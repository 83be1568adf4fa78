// Package fakecloud is a cloud that lives in a test's process, and the plain
// provider by which a manager in another process calls it.
package fakecloud

import v1 "k8s.io/api/core/v1"

// The environment of the scripted manager.
const (
	// URLVariable holds the Cloud's URL.
	URLVariable = "FAKE_CLOUD_URL"
	// StockVariable, if set, leaves the stock service controller in.
	StockVariable = "FAKE_CLOUD_STOCK_CONTROLLER"
)

// DeafAnnotation makes the provider ignore the context of a Service's calls.
const DeafAnnotation = "example.com/deaf"

// Operation is a method of cloudprovider.LoadBalancer.
type Operation string

// The operations.
const (
	Get    Operation = "get"
	Ensure Operation = "ensure"
	Update Operation = "update"
	Delete Operation = "delete"
)

// Call is one call of the provider.
type Call struct {
	Operation Operation
	Service   *v1.Service
	Nodes     []*v1.Node
	// Running counts the manager's calls as this one began, itself included, and
	// RunningForName those for Services of this name.
	Running, RunningForName int
	// ByStock says that the stock controller made the call.
	ByStock bool
	// Cancelled says that the provider hung up while the call was blocked.
	Cancelled bool
}

// NodeNames keeps the order of the call.
func (c Call) NodeNames() (names []string) {
	for _, node := range c.Nodes {
		names = append(names, node.Name)
	}
	return names
}

// Fault is a way for a call to go wrong.
type Fault string

// The faults. Only Block and LostAnswer let the call take effect.
const (
	Block            Fault = "block"
	Fail             Fault = "fail"
	LostAnswer       Fault = "lost answer"
	Reject           Fault = "reject"
	RejectByMethod   Fault = "reject by method"
	InProgress       Fault = "in progress"
	Throttle         Fault = "throttle"
	Elsewhere        Fault = "elsewhere"
	WrappedElsewhere Fault = "wrapped elsewhere"
	Panic            Fault = "panic"
	// Nothing is a nil status and a nil error, which from Get means absent.
	Nothing Fault = "nothing"
)

type reply struct {
	Status *v1.LoadBalancerStatus
	Fault  Fault
	Cause  string
}
