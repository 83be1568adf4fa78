// Package providers holds what a cloud may add to cloudprovider.LoadBalancer.
//
// All of it is optional. The controller looks for each interface on the value
// that LoadBalancer() returns, and a provider with none of them still works.
package providers
