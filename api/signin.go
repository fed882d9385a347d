package api

// A SignInMethod is one way to get a token. It is shown to anybody who asks, so it holds only what a client needs to begin.
type SignInMethod struct {
	Name string      `json:"name"`
	OIDC *OIDCClient `json:"oidc,omitempty"`
	// Services holds the Kerberos principals for which the cluster takes tickets.
	Services []string `json:"services,omitempty"`
}
