package api

// A Graph is the connections that rules, published ports and routes allow.
type Graph struct {
	Nodes []GraphNode `json:"nodes"`
	Edges []GraphEdge `json:"edges"`
}

// A GraphNode is an end of a rule.
type GraphNode struct {
	Name      string `json:"name" doc:"As a rule spells it: shop/web, eng:billing/api, outside, a CIDR or a host name."`
	Blueprint string `json:"blueprint,omitempty" doc:"Set for a workload."`
}

// A GraphEdge leads from one node to another, by their names.
type GraphEdge struct {
	From  string   `json:"from"`
	To    string   `json:"to"`
	Ports []string `json:"ports" doc:"Those of the target."`
	By    string   `json:"by,omitempty" doc:"What lets it through, if that is not a plain rule."`
}
