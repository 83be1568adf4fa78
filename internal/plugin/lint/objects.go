package lint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	kjson "sigs.k8s.io/json"
)

// maxListDepth bounds the work, since each level is decoded again.
const maxListDepth = 4

type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

// object looks for Services in raw. The items of a typed list may leave their
// header to it.
func (p place) object(raw json.RawMessage, implied header, depth int) {
	var h header
	err := kjson.UnmarshalCaseSensitivePreserveInts(raw, &h)
	h = header{cmp.Or(h.APIVersion, implied.APIVersion), cmp.Or(h.Kind, implied.Kind)}
	if err != nil || h.Kind == "" || h.APIVersion == "" {
		p.say(Fault, "is not a Kubernetes object: it needs an apiVersion and a kind")
		return
	}
	// Other groups have kinds of these names too.
	core := !strings.Contains(h.APIVersion, "/") || strings.HasPrefix(h.APIVersion, "core/")
	kind := slices.IndexFunc(coreKinds, func(kind string) bool { return strings.EqualFold(kind, strings.TrimSpace(h.Kind)) })
	switch {
	case !core || kind < 0:
		p.report.Objects++
	case h != header{"v1", coreKinds[kind]}:
		p.say(Fault, fmt.Sprintf("has apiVersion %.40q and kind %.40q; write v1 and %s", h.APIVersion, h.Kind, coreKinds[kind]))
	case h.Kind == "Service":
		p.report.Objects++
		p.decodeService(raw)
	default:
		p.list(raw, header{h.APIVersion, strings.TrimSuffix(h.Kind, "List")}, depth+1)
	}
}

var coreKinds = []string{"Service", "ServiceList", "List"}

func (p place) list(raw json.RawMessage, implied header, depth int) {
	if depth > maxListDepth {
		p.say(Fault, fmt.Sprintf("has Lists more than %d deep; flatten them", maxListDepth))
		return
	}
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal(raw, &fields) != nil || json.Unmarshal(fields["items"], &items) != nil {
		p.say(Fault, "is a List with no list under items")
		return
	}
	for _, item := range items {
		p.object(item, implied, depth)
	}
}

// decodeService is as strict as the API server is with kubectl apply.
func (p place) decodeService(raw json.RawMessage) {
	var service v1.Service
	unknownFields, err := kjson.UnmarshalStrict(raw, &service, kjson.DisallowUnknownFields)
	if service.Name != "" {
		p.at.Service = fmt.Sprintf("%.130s", path.Join(service.Namespace, service.Name))
	}
	if err != nil {
		p.undecodable(raw, err)
		return
	}
	for _, unknown := range unknownFields {
		p.say(Fault, fmt.Sprintf("%.200s; check its spelling and indentation", unknown))
	}
	p.service(&service)
}

// undecodable names the usual cause, an unquoted true or 60, which err does not.
func (p place) undecodable(raw json.RawMessage, err error) {
	var loose struct {
		Metadata struct{ Annotations map[string]json.RawMessage }
	}
	_ = json.Unmarshal(raw, &loose) // err covers any other shape
	named := false
	for _, key := range slices.Sorted(maps.Keys(loose.Metadata.Annotations)) {
		if value := loose.Metadata.Annotations[key]; json.Unmarshal(value, new(string)) != nil {
			p.say(Fault, fmt.Sprintf("annotation %.100s: %.40s is not a string; put it in quotes", key, value))
			named = true
		}
	}
	if !named {
		p.say(Fault, fmt.Sprintf("a field has the wrong type: %.300s", err))
	}
}
