package negotiate

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/config"
)

// A profile is the lines of the user's krb5.conf by section. The library follows no includes, and
// refuses a whole file for a setting that it does not know, so it is given only what finds a KDC.
type profile map[string][]string

func readProfile() profile {
	p := profile{}
	for _, path := range filepath.SplitList(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")) {
		p.include(path, 0)
	}
	return p
}

func (p profile) include(path string, depth int) {
	const deepest = 5
	text, err := os.ReadFile(path)
	if err != nil || depth > deepest {
		return // DNS may still name the KDCs
	}
	section := ""
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		switch word, rest, _ := strings.Cut(line, " "); {
		case word == "include":
			p.include(strings.TrimSpace(rest), depth+1)
		case word == "includedir":
			files, _ := filepath.Glob(filepath.Join(strings.TrimSpace(rest), "[^.]*"))
			for _, file := range files {
				if extension := filepath.Ext(file); extension == "" || extension == ".conf" {
					p.include(file, depth+1)
				}
			}
		case strings.HasPrefix(line, "["):
			section = strings.Trim(word, "[]*")
		case line != "" && line[0] != '#' && line[0] != ';':
			p[section] = append(p[section], line)
		}
	}
}

func relation(line string) (key, value string) {
	key, value, _ = strings.Cut(line, "=")
	return strings.TrimSpace(key), strings.TrimSpace(value)
}

// setting returns one of the defaults. The first that is given counts.
func (p profile) setting(name string) string {
	for _, line := range p["libdefaults"] {
		if key, value := relation(line); key == name {
			return value
		}
	}
	return ""
}

// kdcs returns the HOST:PORT of a realm's KDCs.
func (p profile) kdcs(realm string) (addresses []string) {
	var open []string
	for _, line := range p["realms"] {
		switch key, value := relation(line); {
		case value == "{":
			open = append(open, key)
		case strings.HasPrefix(line, "}") && len(open) > 0:
			open = open[:len(open)-1]
		case key == "kdc" && slices.Equal(open, []string{realm}):
			if strings.LastIndex(value, ":") <= strings.LastIndex(value, "]") {
				value += ":88"
			}
			addresses = append(addresses, value)
		}
	}
	return addresses
}

func (p profile) config(realms ...string) (*config.Config, error) {
	c := config.New()
	c.LibDefaults.DefaultRealm = realms[0]
	c.LibDefaults.DNSLookupKDC = !slices.Contains([]string{"false", "no", "n", "off", "0"}, strings.ToLower(p.setting("dns_lookup_kdc")))
	c.LibDefaults.UDPPreferenceLimit = 1 // TCP, which every KDC has and no ticket is too large for
	for _, realm := range slices.Compact(realms) {
		kdcs := p.kdcs(realm)
		if len(kdcs) == 0 && !c.LibDefaults.DNSLookupKDC {
			return nil, fmt.Errorf("krb5.conf names no KDC of the realm %s; add one under [realms]", realm)
		}
		c.Realms = append(c.Realms, config.Realm{Realm: realm, KDC: kdcs})
	}
	return c, nil
}
