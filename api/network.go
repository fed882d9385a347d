package api

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// DefaultNetwork exists from the start. It is the one network that all tenants share.
const DefaultNetwork = "default"

// Limits on networks.
const (
	maxDeclaredNetworks = 32
	maxInterfaces       = 8
)

// A NetworkSpec declares a range of addresses.
type NetworkSpec struct {
	Range    string `json:"range" doc:"A CIDR. It may overlap that of another network, unless one instance is on both."`
	Floating bool   `json:"floating,omitempty" doc:"The range is a spare part of the nodes' own network, from which services take floating addresses."`
}

// A Network is a named range of addresses.
type Network struct {
	Name   string `json:"name"`
	Tenant string `json:"tenant,omitempty" doc:"Absent for the default network."`
	NetworkSpec
	UsedBy []string `json:"used_by,omitempty"`
}

// An Interface is an instance's or a service's address on a network.
type Interface struct {
	Network string `json:"network"`
	Address string `json:"address"`
}

var unusable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("224.0.0.0/3"),
}

// Prefix returns the range, or an error if a network cannot have it.
func (n NetworkSpec) Prefix() (netip.Prefix, error) {
	cidr, err := ParseCIDR(n.Range)
	switch {
	case err != nil:
	case slices.ContainsFunc(unusable, cidr.Overlaps):
		err = fmt.Errorf("%s has loopback, link-local or multicast addresses; use a range like 10.5.0.0/24", cidr)
	case n.Floating && cidr.Bits() < 20:
		err = fmt.Errorf("%s is too large for floating addresses; use a /20 or less", cidr)
	case !n.Floating && (cidr.Bits() < 8 || cidr.Bits() > 28):
		err = fmt.Errorf("%s is too large or too small for a network; use a /8 to a /28", cidr)
	}
	return cidr, err
}

// Validate returns every fault in a network that is to be made.
func (n Network) Validate() []FieldError {
	var errs []FieldError
	root := field{errs: &errs}
	n.validate(root, root.at("name"), n.Name)
	return errs
}

func (n NetworkSpec) validate(f, naming field, name string) {
	if naming.check(CheckLabel(name)) && name == DefaultNetwork {
		naming.fail("the default network exists already; choose another name")
	}
	if n.Range == "" {
		f.given(f.at("range")).fail(`a network needs a range; write it like {range: 10.5.0.0/24}`)
	} else if _, err := n.Prefix(); err != nil {
		f.at("range").given(f.at("floating")).check(err)
	}
}

func (b Blueprint) validateNetworks(f field) {
	if len(b.Networks) > maxDeclaredNetworks {
		f.name().fail("%d networks is over the limit of %d; split the blueprint", len(b.Networks), maxDeclaredNetworks)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(b.Networks)) {
		b.Networks[name].validate(f.at(name), f.at(name).name(), name)
	}
}

func (t Template) validateInterfaces(f field) {
	if len(t.Networks) > maxInterfaces {
		f.fail("%d networks is over the limit of %d for an instance", len(t.Networks), maxInterfaces)
		return
	}
	for i, name := range t.Networks {
		if f.item(i).check(CheckLabel(name)) && slices.Contains(t.Networks[:i], name) {
			f.item(i).fail("%q is listed twice; remove one", name)
		}
	}
}

// validateAttachments checks a service against the networks that its blueprint declares. Only a cluster knows the others.
func (b Blueprint) validateAttachments(f field, service Service) {
	mark := func(name string) field { return field{}.at("networks", name, "floating") }
	if name, place := service.Floating, f.at("floating"); name != "" && place.check(CheckLabel(name)) {
		if spec, declared := b.Networks[name]; declared && !spec.Floating || name == DefaultNetwork {
			place.given(mark(name)).fail(`%q is not a floating range; name a network that has "floating: true"`, name)
		}
	}
	var ranges []netip.Prefix
	for i, name := range service.Networks[:min(len(service.Networks), maxInterfaces)] {
		cidr, _ := ParseCIDR(b.Networks[name].Range) // an invalid one overlaps nothing
		if place := f.at("networks").item(i); b.Networks[name].Floating {
			place.fail(`%q is a floating range; write "floating: %[1]s" instead`, name)
		} else if other := slices.IndexFunc(ranges, cidr.Overlaps); other >= 0 && service.Networks[other] != name {
			place.fail("the ranges of %q and %q overlap, so an instance cannot be on both; change one", service.Networks[other], name)
		}
		ranges = append(ranges, cidr)
	}
}

// NetworkNames returns the networks that an instance is on. The first has its default route.
func (t Template) NetworkNames() []string {
	if len(t.Networks) == 0 {
		return []string{DefaultNetwork}
	}
	return t.Networks
}
