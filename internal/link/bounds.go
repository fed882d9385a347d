package link

import "github.com/hostler/hostler/api"

// Bounds is the part of a tenant's grants that only a node can enforce. It is no part of a template, so a change restarts nothing.
type Bounds struct {
	// OffNodes keeps its rules' ranges to what is outside, whichever nodes join.
	OffNodes bool `json:"off_nodes,omitempty"`
	// FollowLinks lets its host paths lead through symbolic links.
	FollowLinks bool `json:"follow_links,omitempty"`
	// Registries is as api.Grants has it.
	Registries []string `json:"registries,omitempty"`
}

// BoundsOf returns the bounds of a tenant with these grants.
func BoundsOf(g api.Grants) Bounds {
	return Bounds{OffNodes: !g.Allows(api.PrivilegeNodes), FollowLinks: g.Allows(api.AnyHostPath), Registries: g.Registries()}
}

// FencedParameter is set in a request for an image that must not be fetched from a node's own address.
const FencedParameter = "fenced"
