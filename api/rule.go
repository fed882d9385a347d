package api

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// A Rule allows new connections from any of From to any of To, and their replies.
type Rule struct {
	From  []string `json:"from" doc:"Workloads, blueprint/workload, tenant:blueprint/workload, CIDRs or outside."`
	To    []string `json:"to" doc:"The same, or host names such as api.example.com and *.example.com."`
	Ports []string `json:"ports" doc:"Such as 5432, 53/udp, 8000-8100 or all."`
}

// String spells a rule for people, such as "web to db on 5432".
func (r Rule) String() string {
	return fmt.Sprintf("%s to %s on %s", strings.Join(r.From, ", "), strings.Join(r.To, ", "), strings.Join(r.Ports, ", "))
}

// Outside is the end of a rule that stands for everything beyond the cluster,
// except link-local addresses and the nodes themselves.
const Outside = "outside"

// An End is one parsed side of a rule: a workload, a CIDR, a host name, or outside.
type End struct {
	// Tenant is empty for that of the rule's own blueprint.
	Tenant, Blueprint, Workload string
	CIDR                        netip.Prefix
	// Host is in lower case, and may start with "*.".
	Host    string
	Outside bool
}

// IsWorkload reports whether the end names a workload.
func (e End) IsWorkload() bool { return e.Workload != "" }

var (
	addressLike = regexp.MustCompile(`^[\d./:]+$|^[[:xdigit:]]*:[[:xdigit:]]*:`)
	otherTenant = regexp.MustCompile(`^[a-z0-9/-]+:[a-z0-9-]+/[a-z0-9-]+$`)
	hostPattern = regexp.MustCompile(`^(\*\.)?([a-z0-9_-]+\.)+[a-z][a-z0-9-]*$`)
)

// ParseEnd reads one side of a rule that is declared in the named blueprint.
func ParseEnd(text, blueprint string) (end End, err error) {
	switch host := strings.TrimSuffix(strings.ToLower(text), "."); {
	case text == Outside:
		return End{Outside: true}, nil
	case !strings.ContainsAny(text, ".:*"):
	case addressLike.MatchString(text):
		end.CIDR, err = ParseCIDR(text)
		return end, err
	case otherTenant.MatchString(text):
		if end.Tenant, text, _ = strings.Cut(text, ":"); CheckTenantName(end.Tenant) != nil {
			return End{}, CheckTenantName(end.Tenant)
		}
	case len(host) <= 253 && hostPattern.MatchString(host):
		return End{Host: host}, nil
	default:
		return End{}, fmt.Errorf(`%q is not an end of a rule, which takes no scheme, port or path; write it like db, shop/db, eng:shop/db, 10.0.0.0/8, api.example.com, "*.example.com" or outside`, text)
	}
	end.Blueprint, end.Workload = blueprint, text
	if other, name, ok := strings.Cut(text, "/"); ok {
		end.Blueprint, end.Workload = other, name
		if err := CheckLabel(other); err != nil {
			return End{}, err
		}
	}
	return end, CheckLabel(end.Workload)
}

// MatchesHost reports whether the Host of an End covers a name in lower case.
// A wildcard covers all the names below its domain, and not the domain itself.
func MatchesHost(pattern, name string) bool {
	if domain, wild := strings.CutPrefix(pattern, "*"); wild {
		return strings.HasSuffix(name, domain) && !strings.Contains(name, `\.`) // such a dot is inside a label
	}
	return pattern == name
}

// A Reachability says whether a connection would be let through.
type Reachability struct {
	Allowed bool `json:"allowed"`
	// Rule is absent if a published port is what allows it.
	Rule      *Rule  `json:"rule,omitempty"`
	Blueprint string `json:"blueprint,omitempty" doc:"The blueprint that allows it."`
	Reason    string `json:"reason"`
}
