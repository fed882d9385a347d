package api_test

import (
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestParseEnd(t *testing.T) {
	const noEnd = "!no scheme, port or path"
	checkParser(t, func(text string) (string, error) {
		end, err := api.ParseEnd(text, "shop")
		switch {
		case end.Tenant != "":
			return end.Workload + " of " + end.Blueprint + " in " + end.Tenant, err
		case end.IsWorkload():
			return end.Workload + " of " + end.Blueprint, err
		case end.Host != "":
			return "host " + end.Host, err
		case end.Outside:
			return "outside", err
		}
		return end.CIDR.String(), err
	}, map[string]string{
		"db": "db of shop", "bank/db": "db of bank", "outside": "outside", "10.0.0.0/8": "10.0.0.0/8",
		"": "!name is required", "/db": "!name is required", "a/b/c": "!not a DNS label", "DB": `!try "db"`,
		"db:5432": noEnd, "fd00::/8": "!not an IPv4", "10.0.0.300": "!not an IPv4", "10.0.0.*": noEnd,

		"eng:bank/db": "db of bank in eng", "eng/web:bank/db": "db of bank in eng/web", "cafe:beef/db": "db of beef in cafe",
		"eng:db": noEnd, ":bank/db": noEnd, "eng:bank/-": "!not a DNS label", "eng/:bank/db": "!name",

		"example.com": "host example.com", "API.Example.com.": "host api.example.com", "*.example.com": "host *.example.com",
		"*": noEnd, "*example.com": noEnd, "a.*.com": noEnd, "a..com": noEnd, strings.Repeat("a.", 126) + "com": noEnd,
		"https://example.com": noEnd, "example.com:443": noEnd, "example.com/v1": noEnd,
	})
}

func TestMatchesHost(t *testing.T) {
	for name, want := range map[string][2]bool{
		"example.com": {true, false}, "a.example.com": {false, true}, "a.b.example.com": {false, true},
		"badexample.com": {}, "example.com.org": {}, "a.example.com.org": {},
	} {
		if got := [2]bool{api.MatchesHost("example.com", name), api.MatchesHost("*.example.com", name)}; got != want {
			t.Errorf("%s: the name and its wildcard match %v, want %v", name, got, want)
		}
	}
}
