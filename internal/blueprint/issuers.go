package blueprint

import (
	"io"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

// ReadOIDC reads and checks the settings of OpenID Connect. Errors call the file name, and paths in it are relative to dir.
func ReadOIDC(r io.Reader, name, dir string) (api.OIDC, error) {
	return decode(r, name, dir, func(root *value) (o api.OIDC, _ []api.FieldError) {
		root.object(`settings, with "issuer" and "client_id"`, joined(issuerKeys(&o.Issuer), keys{
			"client_id":     func(v *value) { o.ClientID = v.text() },
			"public_secret": func(v *value) { o.PublicSecret = v.text() },
			"scopes":        func(v *value) { o.Scopes = v.texts() },
			"redirect_port": func(v *value) { o.RedirectPort = v.port() },
			"user_claim":    func(v *value) { o.UserClaim = v.text() },
			"groups_claim":  func(v *value) { o.GroupsClaim = v.text() },
			"names":         func(v *value) { o.Names = api.Naming(v.text()) },
			"ttl":           func(v *value) { o.TTL = positive(v, v.duration()) },
		}))
		o = o.WithDefaults()
		return o, o.Validate()
	})
}

// ReadForges is ReadOIDC for the rules by which CI jobs sign in.
func ReadForges(r io.Reader, name, dir string) (api.Forges, error) {
	return decode(r, name, dir, func(root *value) (f api.Forges, _ []api.FieldError) {
		root.object(`settings, with "forges"`, keys{"forges": func(v *value) { f.Forges = listOf(v, (*value).forge) }})
		return f, f.Validate()
	})
}

func (v *value) forge() (f api.Forge) {
	v.object(`a forge, with "issuer", "audience" and "rules"`, joined(issuerKeys(&f.Issuer), keys{
		"audience": func(v *value) { f.Audience = v.text() },
		"rules":    func(v *value) { f.Rules = listOf(v, (*value).forgeRule) },
	}))
	return f
}

func (v *value) forgeRule() (r api.ForgeRule) {
	v.object("a rule, like {name: web, claims: {repository: acme/web}, tenant: eng/ci}", keys{
		"name": func(v *value) { r.Name = v.text() },
		"claims": func(v *value) {
			r.Claims = mapOf(v, "a mapping of claims, like {repository: acme/web}", (*value).texts)
		},
		"tenant": func(v *value) { r.Tenant = v.text() },
		"ttl":    func(v *value) { r.TTL = positive(v, v.duration()) },
	})
	return r
}

func issuerKeys(i *api.Issuer) keys {
	return keys{
		"issuer": func(v *value) { i.URL = v.text() },
		"ca": func(v *value) {
			if v.node.Kind == yaml.ScalarNode {
				i.CA = v.text()
				return
			}
			v.object("PEM text, or {path: ./ca.pem}", keys{"path": func(v *value) { i.CA = v.issuerCAFile() }})
			if i.CA == "" && !v.has("path") {
				v.fail("give PEM text, or {path: ./ca.pem}")
			}
		},
	}
}

func (v *value) issuerCAFile() string {
	path := v.text()
	if !filepath.IsAbs(path) {
		path = filepath.Join(v.d.dir, path)
	}
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() == 0 || info.Size() > api.MaxIssuerCA) {
		v.fail("%s is not a file of 1 byte to 64 KiB; give a PEM file with the issuer's authority", path)
		return ""
	}
	content, err := os.ReadFile(path)
	if err != nil {
		v.fail("%v", err)
	}
	return string(withoutBOM(content))
}
