// Package servicecontroller keeps one cloud load balancer in step with each
// Service of type LoadBalancer. Install puts it in a cloud-controller-manager.
//
// It holds to these invariants:
//   - A Service has one key in one queue, so it never has two provider calls at once.
//   - The finalizer goes on before the first cloud write and comes off after the last.
//   - What is known of a load balancer is kept by UID, in a ledger, which is
//     dropped only when nothing can be left in the cloud.
//   - A failed call makes the cloud's state unknown; it never clears an address.
//   - Every patch names the UID and the resourceVersion that it was made for.
package servicecontroller
