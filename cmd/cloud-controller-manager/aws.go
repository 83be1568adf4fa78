//go:build !noaws

package main

import _ "github.com/ballast/ballast/providers/aws"
