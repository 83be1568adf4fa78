// Package gce registers the cloud provider "gce": passthrough load balancers and
// instances on Google Compute Engine. Import it for that effect.
//
// Names, descriptions and fields are those of cloud-provider-gcp, so either
// controller can take over from the other. A sync first narrows the traffic
// firewall. It then observes and plans before it writes, and keeps to these rules:
//
//   - A forwarding rule is deleted only while an address reserves its IP.
//   - An edit opens a port in the firewall only once a rule carries it.
//   - A marker exists while a part may be without a labelled rule.
//   - Only an address with the load balancer's name and description is released.
//   - A shared resource is removed only when no running sync has claimed it,
//     and Compute Engine itself refuses while anything refers to it.
//   - Memory only saves calls. Ensure and Plan read the cloud afresh.
package gce
