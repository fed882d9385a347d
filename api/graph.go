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

// A Drop counts the packets of new connections that no rule has allowed. It is forgotten an hour after the last.
type Drop struct {
	From    string `json:"from" doc:"A workload, like shop/web."`
	To      string `json:"to" doc:"A workload as a rule spells it, or an address."`
	Port    string `json:"port" doc:"Such as 5432 or 53/udp."`
	Packets uint64 `json:"packets"`
}
