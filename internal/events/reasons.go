// Package events holds every reason and message, and is the only place that
// records an Event.
package events

import v1 "k8s.io/api/core/v1"

// Reason is a kind of event.
type Reason struct {
	Name string
	Type string
	// Help is the reason's line in the reference.
	Help string
}

var reasons []Reason

// Reasons returns every reason, for the reference.
func Reasons() []Reason { return reasons }

func define(name, eventType, help string) Reason {
	reason := Reason{name, eventType, help}
	reasons = append(reasons, reason)
	return reason
}

var (
	ensuring     = define("EnsuringLoadBalancer", v1.EventTypeNormal, "Work on a new or edited Service began, or the provider says it is in progress.")
	ensured      = define("EnsuredLoadBalancer", v1.EventTypeNormal, "The load balancer matches the Service. Gives the address and the nodes.")
	updated      = define("UpdatedLoadBalancer", v1.EventTypeNormal, "The backends changed. Says which, and why each one left.")
	deleting     = define("DeletingLoadBalancer", v1.EventTypeNormal, "Deletion began. Says why.")
	deleted      = define("DeletedLoadBalancer", v1.EventTypeNormal, "The load balancer and its parts are gone.")
	available    = define("AvailableLoadBalancer", v1.EventTypeNormal, "A node is eligible again.")
	unavailable  = define("UnAvailableLoadBalancer", v1.EventTypeWarning, "No node is eligible. Counts the causes.")
	syncFailed   = define("SyncLoadBalancerFailed", v1.EventTypeWarning, "Creating or editing the load balancer, or writing the status, failed. Says whether it is retried.")
	updateFailed = define("UpdateLoadBalancerFailed", v1.EventTypeWarning, "Changing the backends failed.")
	deleteFailed = define("DeleteLoadBalancerFailed", v1.EventTypeWarning, "Deletion failed. It is always retried.")
	drifted      = define("DriftedLoadBalancer", v1.EventTypeWarning, "The load balancer was changed or deleted outside Kubernetes, and is being repaired.")
	checkFailed  = define("CheckLoadBalancerFailed", v1.EventTypeWarning, "Three drift checks in a row have failed, so the load balancer's state is unknown.")
	massUnready  = define("HoldingUnreadyNodes", v1.EventTypeWarning, "Most backends are unready at once, so they stay. Gives the counts.")
	stalled      = define("StalledLoadBalancer", v1.EventTypeWarning, "The provider has been waiting for the cloud for more than 10 minutes.")
	orphaned     = define("OrphanedLoadBalancer", v1.EventTypeWarning, "A load balancer with this controller's owner ID has no Service here. Names it.")
	advice       = define("LoadBalancerWarning", v1.EventTypeWarning, "The Service is served, but not quite as written: a misspelt annotation, for example.")
	manualChange = define("LoadBalancerManualChange", v1.EventTypeWarning, "An administrator must take the step in the message.")
)
