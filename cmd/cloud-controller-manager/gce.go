//go:build !nogce

package main

import _ "github.com/ballast/ballast/providers/gce"
