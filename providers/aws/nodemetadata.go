package aws

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

const (
	zoneIDLabel       = "topology.k8s.aws/zone-id"
	networkLayerLabel = "topology.k8s.aws/network-node-layer-"
	fargatePrefix     = "fargate-"
)

func addressesOf(instance *ec2types.Instance, families []v1.IPFamily) []v1.NodeAddress {
	var addresses []v1.NodeAddress
	add := func(kind v1.NodeAddressType, address *string) {
		if aws.ToString(address) != "" {
			addresses = append(addresses, v1.NodeAddress{Type: kind, Address: *address})
		}
	}
	interfaces := interfacesInUse(instance)
	for _, family := range families {
		if family == v1.IPv6Protocol {
			for _, nic := range interfaces {
				if len(nic.Ipv6Addresses) > 0 {
					add(v1.NodeInternalIP, nic.Ipv6Addresses[0].Ipv6Address)
				}
			}
			continue
		}
		for _, nic := range interfaces {
			for _, address := range nic.PrivateIpAddresses {
				add(v1.NodeInternalIP, address.PrivateIpAddress)
			}
		}
		add(v1.NodeExternalIP, instance.PublicIpAddress)
		add(v1.NodeInternalDNS, instance.PrivateDnsName)
		if !isFargate(aws.ToString(instance.InstanceId)) {
			add(v1.NodeHostName, instance.PrivateDnsName)
		}
		add(v1.NodeExternalDNS, instance.PublicDnsName)
	}
	return addresses
}

// interfacesInUse puts the primary one first, since its address becomes the node's.
func interfacesInUse(instance *ec2types.Instance) []ec2types.InstanceNetworkInterface {
	interfaces := slices.DeleteFunc(slices.Clone(instance.NetworkInterfaces), func(nic ec2types.InstanceNetworkInterface) bool {
		return nic.Status != ec2types.NetworkInterfaceStatusInUse
	})
	position := func(nic ec2types.InstanceNetworkInterface) (device, card int32) {
		if nic.Attachment == nil {
			return math.MaxInt32, 0
		}
		return aws.ToInt32(nic.Attachment.DeviceIndex), aws.ToInt32(nic.Attachment.NetworkCardIndex)
	}
	slices.SortStableFunc(interfaces, func(a, b ec2types.InstanceNetworkInterface) int {
		deviceA, cardA := position(a)
		deviceB, cardB := position(b)
		return cmp.Or(cmp.Compare(deviceA, deviceB), cmp.Compare(cardA, cardB))
	})
	return interfaces
}

// labelsFor looks up only the labels that the node lacks.
func (i *instances) labelsFor(ctx context.Context, node *v1.Node, instance *ec2types.Instance, zoneName string) (map[string]string, error) {
	labels := map[string]string{}
	if _, has := node.Labels[zoneIDLabel]; !has {
		zone, err := i.zone(ctx, zoneName)
		if err != nil {
			return nil, err
		}
		if zone.id != "" {
			labels[zoneIDLabel] = zone.id
		}
	}
	if _, has := node.Labels[networkLayerLabel+"1"]; has {
		return labels, nil
	}
	layers, err := i.networkLayers(ctx, instance)
	for n, layer := range layers {
		labels[networkLayerLabel+strconv.Itoa(n+1)] = layer
	}
	return labels, err
}

// networkLayers fails only for the instance types whose workloads are scheduled by these labels.
func (i *instances) networkLayers(ctx context.Context, instance *ec2types.Instance) (layers []string, err error) {
	kind := string(instance.InstanceType)
	if _, without := i.withoutTopology.Load(kind); without || kind == "" {
		return nil, nil
	}
	allowed, err := i.optional.try(readingTopology, func() error {
		out, err := i.ec2.DescribeInstanceTopology(ctx, &ec2.DescribeInstanceTopologyInput{InstanceIds: []string{aws.ToString(instance.InstanceId)}})
		if err == nil && len(out.Instances) > 0 {
			layers = out.Instances[0].NetworkNodes
		}
		return err
	})
	required := i.config.needsTopology.MatchString(kind)
	switch {
	case hasCode(err, "UnsupportedOperation"), allowed && err == nil && len(layers) == 0 && !required:
		i.withoutTopology.Store(kind, true)
	case err != nil && required:
		return nil, err
	case err != nil:
		klog.FromContext(ctx).V(2).Info("Going on without topology labels", "instance", aws.ToString(instance.InstanceId), "err", explain(err))
	}
	return layers, nil
}

func isFargate(id string) bool { return strings.HasPrefix(id, fargatePrefix) }

// findFargate presents a Fargate node's network interface, which is all that EC2 shows of it, as an instance.
func (i *instances) findFargate(ctx context.Context, id string) ([]ec2types.Instance, error) {
	address := strings.TrimPrefix(id, fargatePrefix)
	if dashed, named := strings.CutPrefix(address, "ip-"); named {
		dashed, _, _ = strings.Cut(dashed, ".")
		address = strings.ReplaceAll(dashed, "-", ".")
	}
	input := &ec2.DescribeNetworkInterfacesInput{Filters: append(i.inVPC(), filter("attachment.status", "attached"), filter("private-ip-address", address))}
	return all(ctx, ec2.NewDescribeNetworkInterfacesPaginator(i.ec2, input), func(page *ec2.DescribeNetworkInterfacesOutput) (found []ec2types.Instance) {
		for _, eni := range page.NetworkInterfaces {
			nic := ec2types.InstanceNetworkInterface{
				Status:             ec2types.NetworkInterfaceStatusInUse,
				PrivateIpAddresses: []ec2types.InstancePrivateIpAddress{{PrivateIpAddress: eni.PrivateIpAddress}},
			}
			for _, v6 := range eni.Ipv6Addresses {
				nic.Ipv6Addresses = append(nic.Ipv6Addresses, ec2types.InstanceIpv6Address{Ipv6Address: v6.Ipv6Address})
			}
			found = append(found, ec2types.Instance{
				InstanceId: &id, PrivateDnsName: eni.PrivateDnsName, NetworkInterfaces: []ec2types.InstanceNetworkInterface{nic},
				State:     &ec2types.InstanceState{Name: ec2types.InstanceStateNameRunning},
				Placement: &ec2types.Placement{AvailabilityZone: eni.AvailabilityZone},
			})
		}
		return found
	})
}
