package gce

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"cloud.google.com/go/compute/metadata"
	compute "google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"
)

// environment is where the cluster lives, from gce.conf and the metadata server.
type environment struct {
	*client
	project, networkProject string
	zone, region            string
	// network and configuredSubnet are paths from "projects/" on.
	network, configuredSubnet string

	foundSubnet lazy[clusterSubnet]
}

func (p *provider) locate(ctx context.Context) (*environment, error) {
	return p.env.get(ctx, p.now(), func() (*environment, error) {
		c := p.config
		if err := c.fillFromMetadata(ctx); err != nil {
			return nil, err
		}
		client, err := newClient(ctx, &c, p.transport, p.firstPause)
		if err != nil {
			return nil, err
		}
		e := &environment{client: client, zone: c.LocalZone, region: regionOf(c.LocalZone)}
		if e.project, err = e.projectID(ctx, c.ProjectID); err != nil {
			return nil, err
		}
		if e.networkProject, err = e.projectID(ctx, cmp.Or(c.NetworkProjectID, e.project)); err != nil {
			return nil, err
		}
		e.network = cmp.Or(projectPath(c.NetworkName), "projects/"+e.networkProject+"/global/networks/"+lastPart(c.NetworkName))
		if c.SubnetworkName != "" {
			e.configuredSubnet = cmp.Or(projectPath(c.SubnetworkName), e.subnetPath(lastPart(c.SubnetworkName)))
		}
		return e, nil
	}, func(e *environment) bool { return isNumber(e.project) || isNumber(e.networkProject) })
}

func isNumber(project string) bool {
	_, err := strconv.ParseUint(project, 10, 64)
	return err == nil
}

func (c *config) fillFromMetadata(ctx context.Context) error {
	for _, setting := range []struct {
		key, path string
		value     *string
	}{
		{"project-id", "project/project-id", &c.ProjectID},
		{"local-zone", "instance/zone", &c.LocalZone},
		{"network-name", "instance/network-interfaces/0/network", &c.NetworkName},
	} {
		if *setting.value != "" {
			continue
		}
		answer, err := metadata.GetWithContext(ctx, setting.path)
		if err != nil {
			return fmt.Errorf("gce.conf has no %s and the metadata server did not tell: %w", setting.key, withoutAddresses(err))
		}
		*setting.value = lastPart(strings.TrimSpace(answer))
	}
	return nil
}

// projectID turns a project number into the ID that links and provider IDs use.
func (e *environment) projectID(ctx context.Context, project string) (string, error) {
	if !isNumber(project) {
		return project, nil
	}
	found, err := read(ctx, e.client, "projects.get", e.api.Projects.Get(project))
	if isDenied(err) {
		klog.InfoS("Using the project's number, since its ID may not be read", "project", project, "err", err)
		return project, nil
	}
	if err != nil {
		return "", err
	}
	return found.Name, nil
}

func (e *environment) sharedVPC() bool { return e.project != e.networkProject }

func (e *environment) subnetPath(name string) string {
	return "projects/" + e.networkProject + "/regions/" + e.region + "/subnetworks/" + name
}

func (e *environment) regional(collection, name string) string {
	return "projects/" + e.project + "/regions/" + e.region + "/" + collection + "/" + name
}

func (e *environment) global(collection, name string) string {
	return "projects/" + e.project + "/global/" + collection + "/" + name
}

// clusterSubnet is where internal IPs come from when a Service names no subnet.
type clusterSubnet struct {
	// path is empty when it is not known.
	path string
	// legacy networks have no subnets, and cannot reserve internal addresses.
	legacy bool
}

var autoModeRange = netip.MustParsePrefix("10.128.0.0/9")

func (s *session) clusterSubnet(ctx context.Context) (clusterSubnet, error) {
	return s.foundSubnet.get(ctx, s.now(), func() (clusterSubnet, error) {
		subnet, err := s.findClusterSubnet(ctx)
		if s.wasDenied(readSubnets, err) {
			return clusterSubnet{}, nil
		}
		return subnet, err
	}, func(subnet clusterSubnet) bool { return subnet == clusterSubnet{} })
}

func (e *environment) findClusterSubnet(ctx context.Context) (subnet clusterSubnet, err error) {
	if e.configuredSubnet != "" {
		return clusterSubnet{path: e.configuredSubnet}, nil
	}
	network, err := read(ctx, e.client, "networks.get", e.api.Networks.Get(e.networkProject, lastPart(e.network)))
	if err != nil {
		return subnet, err
	}
	if !network.AutoCreateSubnetworks {
		return clusterSubnet{legacy: network.IPv4Range != ""}, nil
	}
	call := e.api.Subnetworks.List(e.networkProject, e.region).Filter("network eq .*/" + regexp.QuoteMeta(network.Name))
	err = list(ctx, e.client, "subnetworks.list", call, func(page *compute.SubnetworkList) string {
		for _, item := range page.Items {
			if prefix, err := netip.ParsePrefix(item.IpCidrRange); err == nil && autoModeRange.Contains(prefix.Addr()) {
				subnet.path = projectPath(item.SelfLink)
			}
		}
		return page.NextPageToken
	})
	return subnet, err
}

func (e *environment) zonesOfRegion(ctx context.Context) (zones []string, err error) {
	call := e.api.Zones.List(e.project).Filter("region eq .*/regions/" + regexp.QuoteMeta(e.region))
	err = list(ctx, e.client, "zones.list", call, func(page *compute.ZoneList) string {
		for _, zone := range page.Items {
			zones = append(zones, zone.Name)
		}
		return page.NextPageToken
	})
	return zones, err
}
