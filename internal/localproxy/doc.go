// Package localproxy is the data path of the local provider: a TCP and UDP
// proxy that runs as its own process, and the directory that feeds it.
//
// The state file is the truth. Controllers replace it atomically under a file
// lock, and the proxy only reads it: when told to, and whenever it changes.
// The proxy keeps serving the last good state if the file is unreadable, and
// never touches a load balancer whose entry did not change.
package localproxy
