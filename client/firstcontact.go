package client

import (
	"bytes"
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

// ClaimedAuthorities returns, each as PEM, the authorities that vouch for the server at an address: one, or two while they are
// rotated. Anybody on the way could have put their own there: check a fingerprint before you send a credential.
func ClaimedAuthorities(ctx context.Context, address string) (authorities []string, err error) {
	if address, err = ServerURL(address); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS13, ServerName: serverName, InsecureSkipVerify: true}}
	conn, err := dialer.DialContext(ctx, "tcp", strings.TrimPrefix(address, "https://"))
	if err != nil {
		for errors.Unwrap(err) != nil { // the layers above only repeat the address
			err = errors.Unwrap(err)
		}
		return nil, fmt.Errorf("%w at %s: %w; check the address, and that `hostler up` runs there", ErrUnreachable, address, err)
	}
	defer conn.Close()
	shown := conn.(*tls.Conn).ConnectionState().PeerCertificates
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: serverName}
	for _, certificate := range shown[1:] {
		if bytes.Equal(certificate.RawIssuer, certificate.RawSubject) {
			options.Roots.AddCert(certificate)
		} else {
			options.Intermediates.AddCert(certificate)
		}
	}
	chains, err := shown[0].Verify(options)
	if err != nil {
		return nil, fmt.Errorf("what answers at %s is not a Hostler server, or a clock is wrong: %w; check the address, and the time on both machines", address, err)
	}
	for _, chain := range chains {
		authorities = append(authorities, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[len(chain)-1].Raw})))
	}
	return authorities, nil
}
