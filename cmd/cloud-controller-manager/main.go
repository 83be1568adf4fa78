// Command cloud-controller-manager is Ballast's daemon: the stock manager with
// Ballast as its service controller. The build tags noaws and nogce each leave
// out a cloud and its SDK.
package main

import (
	"os"

	"github.com/ballast/ballast/internal/daemon"
	_ "github.com/ballast/ballast/providers/local"
	"github.com/ballast/ballast/servicecontroller"
)

func main() { os.Exit(daemon.Main(servicecontroller.Install)) }
