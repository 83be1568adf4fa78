// Package gce has tests that run Ballast's GCE provider beside the real cloud-provider-gcp,
// on one fake Compute Engine and a real API server. It needs the build tag "peers".
package gce
