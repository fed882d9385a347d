package client

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"
)

// ServerURL returns the full form, with scheme and port, of an address as people type it.
func ServerURL(address string) (string, error) {
	full := strings.TrimSuffix(address, "/")
	if !strings.Contains(full, "://") {
		full = "https://" + full
	}
	parsed, err := url.Parse(full)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil || parsed.Path+parsed.RawQuery+parsed.Fragment != "" {
		return "", fmt.Errorf("%.80q is not a server's address; write it like https://192.0.2.7:7460", address)
	}
	port := parsed.Port()
	if port == "" {
		port = "7460"
	}
	return "https://" + net.JoinHostPort(strings.ToLower(parsed.Hostname()), port), nil
}

// Fingerprints returns the SHA-256, in hexadecimal, of each certificate in a PEM text.
func Fingerprints(authorities string) (fingerprints []string) {
	for block, rest := pem.Decode([]byte(authorities)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			sum := sha256.Sum256(block.Bytes)
			fingerprints = append(fingerprints, hex.EncodeToString(sum[:]))
		}
	}
	return fingerprints
}

// ClaimedAuthority returns, as PEM, the authority that the server at an address shows. Anybody
// on the way could have put their own there: check its fingerprint before you send a credential.
func ClaimedAuthority(ctx context.Context, address string) (string, error) {
	address, err := ServerURL(address)
	if err != nil {
		return "", err
	}
	unknown := &servers{connect: directly.DialContext, tls: &tls.Config{MinVersion: tls.VersionTLS13, ServerName: serverName, InsecureSkipVerify: true}}
	conn, err := unknown.greet(ctx, strings.TrimPrefix(address, "https://"), 10*time.Second)
	if err != nil {
		for errors.Unwrap(err) != nil { // the layers above only repeat the address
			err = errors.Unwrap(err)
		}
		return "", fmt.Errorf("%w at %s: %w; check the address, and that `hostler up` runs there", ErrUnreachable, address, err)
	}
	defer conn.Close()
	chain := conn.(*tls.Conn).ConnectionState().PeerCertificates
	root, pool := chain[len(chain)-1], x509.NewCertPool()
	pool.AddCert(root)
	between := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		between.AddCert(certificate)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: pool, Intermediates: between, DNSName: serverName}); err != nil {
		return "", fmt.Errorf("what answers at %s is not a Hostler server, or a clock is wrong: %w", address, err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw})), nil
}
