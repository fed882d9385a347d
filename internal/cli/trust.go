package cli

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hostler/hostler/client"
)

// A trust is what the user has said of a cluster's authority.
type trust struct{ file, fingerprint string }

func (t *trust) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&t.file, "ca", "", "a PEM file with the cluster's certificate authority")
	flags.StringVar(&t.fingerprint, "fingerprint", "", "the SHA-256 of that authority, as \"hostler context ls\" shows it to whoever is signed in")
}

// authority returns the authority of the cluster at an address. Known is the one that the user has trusted there before, if any.
func (t trust) authority(ctx context.Context, address, known string) (string, error) {
	switch {
	case t.file != "" && t.fingerprint != "":
		return "", badInputf("give --ca or --fingerprint, not both")
	case t.file != "":
		authority, err := readAuthority(t.file)
		if err == nil && !x509.NewCertPool().AppendCertsFromPEM([]byte(authority)) {
			err = fmt.Errorf(`%s holds no PEM certificate; give the cluster's authority, which is "ca" in a server's admin.json`, t.file)
		}
		if err != nil {
			return "", badInputf("--ca: %w", err)
		}
		return authority, nil
	case t.fingerprint != "":
		return pinnedAuthority(ctx, address, t.fingerprint)
	case known != "":
		return known, nil
	}
	claimed, err := client.ClaimedAuthorities(ctx, address)
	if err != nil {
		return "", err
	}
	note("The server at %s shows an authority with the fingerprint", address)
	note("  %s", client.Fingerprints(claimed[0])[0])
	if !stdinIsTerminal() {
		return "", badInputf("this cluster is not trusted yet; get its fingerprint from its operator, and give that with --fingerprint, or its authority with --ca")
	}
	if answer := strings.ToLower(ask("Is that the one that its operator gave you? [y/N] ")); answer != "y" && answer != "yes" {
		return "", errors.New("the cluster is not trusted, and nothing was sent to it; get its fingerprint from its operator")
	}
	return claimed[0], nil
}

// pinnedAuthority also takes a fingerprint as OpenSSL prints it, and the two that `context ls` shows during a rotation.
func pinnedAuthority(ctx context.Context, address, typed string) (string, error) {
	wanted := strings.Split(strings.NewReplacer("sha256 fingerprint=", "", "sha256:", "", ":", "").Replace(strings.ToLower(strings.TrimSpace(typed))), ",")
	for _, one := range wanted {
		if sum, err := hex.DecodeString(one); err != nil || len(sum) != sha256.Size {
			return "", badInputf("--fingerprint: %.100q is not 64 hexadecimal digits; copy all of it from `hostler context ls`", typed)
		}
	}
	claimed, err := client.ClaimedAuthorities(ctx, address)
	if err != nil {
		return "", err
	}
	for _, authority := range claimed {
		if slices.Contains(wanted, client.Fingerprints(authority)[0]) {
			return authority, nil
		}
	}
	return "", fmt.Errorf("the server at %s shows the fingerprint %s, so it is not the cluster that you mean, or its authority has been rotated; "+
		"nothing was sent to it, and `hostler context ls` on a server shows the present fingerprint", address, client.Fingerprints(claimed[0])[0])
}
