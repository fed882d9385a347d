package link

// IngressPorts is where a node serves routes. It does not listen on one that is 0.
type IngressPorts struct {
	HTTP  int `json:"http,omitempty"`
	HTTPS int `json:"https,omitempty"`
}

// A Certificate is what every node's ingress holds for the host of a route, which is its key.
type Certificate struct {
	// Chain and Key are PEM, and are empty until there is a certificate.
	Chain string `json:"chain,omitempty"`
	Key   string `json:"key,omitempty"`
	// Challenge is set while one is being ordered.
	Challenge Challenge `json:"challenge,omitzero"`
}

// A Challenge is what an ACME service will ask a host over plain HTTP, and the answer that it wants.
type Challenge struct {
	Path   string `json:"path"`
	Answer string `json:"answer"`
}
