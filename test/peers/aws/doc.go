// Package aws tests the AWS provider against two things that Ballast did not
// write: the moto emulator, and cloud-provider-aws. Run it with -tags peers.
package aws
