package awsspec

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// tagText is the pattern that the load balancing APIs give for a tag's key and value.
var tagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)

// tags refuses a tag that AWS does not allow. A Network Load Balancer that
// exists may have been serving with one, since its tags apply only when edited.
func (p parser) tags() {
	spec := p.spec
	spec.Tags = tagsKey.Or(p.Reader, nil)
	for _, key := range slices.Sorted(maps.Keys(spec.Tags)) {
		if tagText.MatchString(key + spec.Tags[key]) {
			continue
		}
		fault := fmt.Errorf("annotation %s: the tag %.40q: AWS allows only letters, digits, spaces and _.:/=+-@", tagsKey.Name, key)
		if spec.Kind != Network || len(p.service.Status.LoadBalancer.Ingress) == 0 {
			p.Fault(fault)
			continue
		}
		p.warnf("%v, so it is left out", fault)
		spec.TagFaults = append(spec.TagFaults, fault.Error())
		delete(spec.Tags, key)
	}
}
