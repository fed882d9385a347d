package api

import (
	"crypto/x509"
	"net/mail"
	"net/url"
)

// ACME says where a cluster orders the certificates of routes with `tls: auto`. Setting it accepts that service's terms.
type ACME struct {
	Directory string `json:"directory" maxLength:"2048" doc:"The URL of the service's directory."`
	Email     string `json:"email" maxLength:"254" doc:"The contact of the cluster's account."`
	CA        string `json:"ca,omitempty" maxLength:"262144" doc:"The authority of the directory's own certificate, as PEM. Default: the system's."`
}

// Validate returns every fault in the settings.
func (a ACME) Validate() []FieldError {
	var errs []FieldError
	root := field{errs: &errs}
	if parsed, err := url.Parse(a.Directory); err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil {
		root.at("directory").fail("%.80q is not the URL of an ACME directory; write it like https://acme.example.com/directory", a.Directory)
	}
	if parsed, err := mail.ParseAddress(a.Email); err != nil || parsed.Address != a.Email {
		root.at("email").fail("%.80q is not an e-mail address; write it like ops@example.com", a.Email)
	}
	if a.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(a.CA)) {
		root.at("ca").fail("it holds no PEM certificate")
	}
	return errs
}
