package servicecontroller_test

import (
	"log"
	"maps"
	"os"

	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ballast/ballast/servicecontroller"
)

// The main function of a cloud-controller-manager that uses Ballast.
func ExampleInstall() {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		log.Fatal(err)
	}
	newCloud := func(manager *config.CompletedConfig) cloudprovider.Interface {
		provider := manager.ComponentConfig.KubeCloudShared.CloudProvider
		cloud, err := cloudprovider.InitCloudProvider(provider.Name, provider.CloudConfigFile)
		if err != nil {
			log.Fatal(err)
		}
		return cloud
	}

	inits, flags := maps.Clone(app.DefaultInitFuncConstructors), cliflag.NamedFlagSets{}
	servicecontroller.Install(inits, &flags)

	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(opts, newCloud, inits, names.CCMControllerAliases(), flags, wait.NeverStop)))
}
