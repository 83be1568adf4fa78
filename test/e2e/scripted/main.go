// Command scripted is an outside embedder's manager: the stock app, Install, and
// a plain provider whose cloud a test controls. SIGUSR1 ends the controllers'
// context and leaves the process up, so that the test can watch what follows.
package main

import (
	"context"
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/servicecontroller"
	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func main() {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Fatal(err)
	}
	inits, flags := maps.Clone(app.DefaultInitFuncConstructors), cliflag.NamedFlagSets{}
	stock := os.Getenv(fakecloud.StockVariable) != ""
	if !stock {
		servicecontroller.Install(inits, &flags)
	}
	newCloud := func(*config.CompletedConfig) cloudprovider.Interface {
		return fakecloud.NewProvider(os.Getenv(fakecloud.URLVariable), stock)
	}
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	if code := cli.Run(app.NewCloudControllerManagerCommand(opts, newCloud, inits, names.CCMControllerAliases(), flags, ctx.Done())); code != 0 {
		os.Exit(code)
	}
	time.Sleep(time.Hour)
}
