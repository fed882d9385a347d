package negotiate

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"
)

// Offer returns a token for a service such as HTTP/hostler.example.com@EXAMPLE.COM, from the user's ticket cache. It is good for one request.
func Offer(principal string) (string, error) {
	service, realm, _ := strings.Cut(principal, "@")
	host, isHTTP := strings.CutPrefix(service, serviceClass)
	if !isHTTP {
		return "", fmt.Errorf("the cluster asks for a ticket for %.200q, which is no HTTP service", principal)
	}
	profile := readProfile()
	cache, err := readCache(profile)
	if err != nil {
		return "", err
	}
	config, err := profile.config(cache.GetClientRealm(), realm)
	if err != nil {
		return "", err
	}
	config.DomainRealm[host] = realm
	user, err := client.NewFromCCache(cache, config, client.DisablePAFXFAST(true))
	if err != nil {
		return "", fmt.Errorf("cannot use the ticket cache: %w; run kinit", err)
	}
	token, err := spnego.SPNEGOClient(user, service).InitSecContext()
	if err != nil {
		return "", fmt.Errorf("cannot get a ticket for %s: %w", principal, err)
	}
	raw, err := token.Marshal()
	return base64.StdEncoding.EncodeToString(raw), err
}

// cachePath returns the file behind a cache's name.
func cachePath(name string) (string, error) {
	kind, rest, typed := strings.Cut(name, ":")
	switch {
	case !typed || len(kind) == 1 || strings.Contains(kind, "/"): // one letter is a drive
		return name, nil
	case kind == "FILE":
		return rest, nil
	case kind == "DIR" && strings.HasPrefix(rest, ":"):
		return rest[1:], nil
	case kind == "DIR":
		primary, _ := os.ReadFile(filepath.Join(rest, "primary")) // without one, the first cache is meant
		return filepath.Join(rest, cmp.Or(strings.TrimSpace(string(primary)), "tkt")), nil
	}
	return "", fmt.Errorf("the ticket cache %s is of the type %s, and only FILE and DIR can be read; set KRB5CCNAME=FILE:PATH and run kinit again", name, kind)
}

func readCache(profile profile) (cache *credentials.CCache, err error) {
	uid := strconv.Itoa(os.Getuid())
	usual := strings.NewReplacer("%{uid}", uid, "%{euid}", uid, "%{USERID}", uid, "%{TEMP}", os.TempDir()).
		Replace(cmp.Or(profile.setting("default_ccache_name"), "/tmp/krb5cc_%{uid}"))
	path, err := cachePath(cmp.Or(os.Getenv("KRB5CCNAME"), usual))
	if err != nil {
		return nil, err
	}
	file, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no ticket cache at %s; run kinit, and if that keeps tickets elsewhere than in a file, first set KRB5CCNAME=FILE:PATH", path)
	} else if err != nil {
		return nil, err
	}
	damaged := fmt.Errorf("%s is not a ticket cache; run kinit", path)
	defer survive(&err, damaged)
	if cache = new(credentials.CCache); cache.Unmarshal(slices.Clip(file)) != nil {
		return nil, damaged
	}
	if first, found := cache.GetEntry(types.NewPrincipalName(nametype.KRB_NT_SRV_INST, "krbtgt/"+cache.GetClientRealm())); found && time.Now().After(first.EndTime) {
		return nil, fmt.Errorf("the ticket in %s has expired; run kinit", path)
	}
	return cache, nil
}
