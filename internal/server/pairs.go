package server

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func supplied(sealer *auth.Sealer, source api.RouteTLS, secrets map[string]state.Secret) (*link.Certificate, error) {
	open := func(name string) (string, error) {
		value, err := sealer.Open("the secret "+secrets[name].Key(), secrets[name].Sealed)
		return string(value), err
	}
	chain, chainErr := open(source.Certificate)
	key, keyErr := open(source.Key)
	return &link.Certificate{Chain: chain, Key: key}, cmp.Or(chainErr, keyErr)
}

// checkPair says why a supplied certificate cannot serve a host. Its errors quote nothing of the key.
func checkPair(host string, certificate link.Certificate) (*x509.Certificate, error) {
	pair, err := tls.X509KeyPair([]byte(certificate.Chain), []byte(certificate.Key))
	if err != nil {
		return nil, fmt.Errorf("the secrets are not a PEM certificate and its key: %s; check which is which, and set them again with `hostler secret set`", strings.TrimPrefix(err.Error(), "tls: "))
	}
	if host == api.AnyHost || slices.Contains(pair.Leaf.DNSNames, host) || pair.Leaf.VerifyHostname(host) == nil {
		return pair.Leaf, nil
	}
	if len(pair.Leaf.DNSNames) == 0 {
		return pair.Leaf, errors.New("the certificate has no DNS name; make one whose subjectAltName has " + host)
	}
	return pair.Leaf, fmt.Errorf("the certificate is for %.200s, and not for %s; make one whose subjectAltName has that", strings.Join(pair.Leaf.DNSNames, ", "), host)
}

// checkCertificates refuses supplied certificates that could not serve their hosts. A secret that is missing is the controller's to name.
func (l *Leader) checkCertificates(proposal control.Proposal) error {
	var faults []api.FieldError
	var secrets map[string]state.Secret
	for _, name := range slices.Sorted(maps.Keys(proposal.Spec.Services)) {
		for i, route := range proposal.Spec.Services[name].Routes {
			if route.TLS.Certificate != "" && secrets == nil {
				secrets = l.Control.SecretsOf(proposal)
			}
			if secrets[route.TLS.Certificate].Sealed == nil || secrets[route.TLS.Key].Sealed == nil {
				continue
			}
			certificate, err := supplied(l.Sealer, route.TLS, secrets)
			if err == nil {
				_, err = checkPair(route.Host, *certificate)
			}
			if err != nil {
				faults = append(faults, api.FieldError{Path: []string{"services", name, "routes", strconv.Itoa(i), "tls"}, Message: err.Error()})
			}
		}
	}
	if len(faults) > 0 {
		return api.Invalid("blueprint "+proposal.Spec.Name, faults)
	}
	return nil
}

// checkRenewal judges a secret's new value for the routes that name it. It refuses only what no later change could make a pair of,
// for one in two secrets is renewed in two steps, and a certificate for another host may come before its route.
func (l *Leader) checkRenewal(secret state.Secret) (warnings []string, err error) {
	var users []*state.Blueprint
	l.Store.Read(func(v *store.View) { users = control.UsersOfSecret(v, secret) })
	for _, user := range users {
		secrets := maps.Clone(user.Secrets)
		secrets[secret.Name] = secret
		for _, name := range slices.Sorted(maps.Keys(user.Spec.Services)) {
			for _, route := range user.Spec.Services[name].Routes {
				if route.TLS.Certificate != secret.Name && route.TLS.Key != secret.Name {
					continue
				}
				certificate, err := supplied(l.Sealer, route.TLS, secrets)
				if err != nil {
					return nil, err
				}
				switch leaf, err := checkPair(route.Host, *certificate); {
				case err == nil:
				case leaf != nil:
					warnings = append(warnings, fmt.Sprintf("the route %s cannot use this value: %v", route.Host, err))
				case route.TLS.Certificate != route.TLS.Key:
					warnings = append(warnings, fmt.Sprintf("%s and %s are now no pair, so a node that restarts would have no certificate for %s; set the one that is still to be renewed", route.TLS.Certificate, route.TLS.Key, route.Host))
				default:
					return nil, api.Problemf(http.StatusUnprocessableEntity, "the route %s needs a PEM certificate and its key in this secret, so nothing was changed; give both, as `cat fullchain.pem key.pem` does", route.Host)
				}
			}
		}
	}
	return slices.Compact(warnings), nil
}
