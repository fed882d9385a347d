package policy_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
)

const shop = `
name: shop
tenant: eng
services:
  web: {image: x, publish: ["8080:80", {port: 8443, to: 443, from: 192.0.2.0/24}, "127.0.0.1:9000:90", "127.0.0.2:9001:91"]}
  db: {image: x}
  mail: {image: x, floating: public}
  vault: {image: x, networks: back}
allow:
  - {from: web, to: [db, vault], ports: 5432}
  - {from: web, to: [api.example.com, "*.example.org"], ports: 443}
  - {from: web, to: "ops:bank/api", ports: 10-20}
  - {from: web, to: "ops:bank/api", ports: 25}
  - {from: db, to: outside, ports: 53/udp}
  - {from: db, to: [172.16.0.0/25, 172.16.0.128/25, 172.16.3.0/24], ports: 1}
  - {from: mail, to: 0.0.0.0/0, ports: 25}
  - {from: 198.51.100.0/24, to: [web, db, mail], ports: [25, 443]}
`

const bank = `
name: bank
tenant: ops
services: {api: {image: x}}
allow: [{from: "eng:shop/web", to: api, ports: 15-30}]
`

func TestReach(t *testing.T) {
	w := policy.WorldOf(read(t, shop, bank))
	w.Nodes, w.Ranges = []netip.Addr{netip.MustParseAddr("203.0.113.7")}, map[string]netip.Prefix{"default": netip.MustParsePrefix("10.1.0.0/16")}
	w.Endpoints = []link.Endpoint{{
		Workload:   link.Workload{Tenant: "eng", Blueprint: "shop", Workload: "db"},
		Interfaces: []link.Interface{{Network: "default", Address: netip.MustParseAddr("10.1.0.5")}},
	}}
	const none = "no: no rule allows"
	for question, want := range map[string]string{
		"web db 5432":          "yes: shop allows web to db, vault on 5432",
		"web-0 shop/db-1 5432": "yes", "web 10.1.0.5 5432": "yes", "10.1.0.5 outside 53/udp": "yes",
		"db web 5432": "no: no rule allows db to web on 5432", "web db 5432/udp": none, "web web 80": none,
		"web vault 5432": "no: a rule allows it, but they are on no common network",

		"web API.example.com 443": "yes", "web a.b.example.org 443": "yes", "db example.net 53/udp": "yes",
		"web example.org 443": none, "web www.example.com 443": none, "web api.example.com 80": none, "web outside 443": none,

		"web ops:bank/api 15": "yes: shop allows web to ops:bank/api on 10-20",
		"web ops:bank/api 25": "yes: shop allows web to ops:bank/api on 25",
		"web ops:bank/api 14": "no: a rule between tenants needs both to declare it, and ops:bank does not",
		"web ops:bank/api 21": "no: a rule between tenants needs both to declare it, and eng:shop does not",
		"web ops:bank/api 31": none, "db ops:bank/api 15": none, "ops:bank/api web 15": none,

		"db 192.0.2.0/24 53/udp": "yes", "db 203.0.113.7 53/udp": none, "db 169.254.1.1 53/udp": none, "db 10.1.0.99 53/udp": none,
		"db 203.0.113.0/24 53/udp": none, "db 169.0.0.0/8 53/udp": none,
		"db 172.16.0.0/24 1": "yes", "db 172.16.0.0/22 1": none,
		"mail outside 25": "yes", "mail example.net 25": "yes", "mail 203.0.113.7 25": "yes", "mail 10.1.0.5 25": none,

		"outside web 8080": "yes: shop publishes port 80 as 8080/tcp", "outside web 80": "yes", "outside web 80/udp": none,
		"192.0.2.9 web 8443": "yes", "198.51.100.9 web 8443": "yes", "outside web 8443": none, "192.0.3.9 web 443": none,
		"127.0.0.1 web 9000": "yes", "outside web 9000": none, "outside web 9001": none,
		"198.51.100.9 mail 25": "yes", "outside mail 25": none, "198.51.100.9 mail 26": none,
		"198.51.100.9 db 25": "no: a rule allows it, but traffic from beyond the cluster arrives only at published ports and floating addresses",

		"wbe db 1":    `error: no workload is named "wbe"; did you mean "web"?`,
		"web api 1":   `error: no workload is named "api"; did you mean "ops:bank/api"?`,
		"web db:1 1":  `error: "db:1" is not an end of a rule`,
		"web db 1-2":  `error: "1-2" is not one port; write it like 5432 or 53/udp`,
		"web db all":  `error: "all" is not one port`,
		"a.com web 1": "error: ask about a workload and another end", "outside 192.0.2.9 1": "error: ask about a workload",
	} {
		words := strings.Fields(question)
		answer, err := w.Reach(policy.Question{Tenant: "eng", Blueprint: "shop", From: words[0], To: words[1], Port: words[2]})
		got := map[bool]string{true: "yes: ", false: "no: "}[answer.Allowed] + answer.Reason
		if err != nil {
			got = "error: " + err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", question, got, want)
		}
	}
}
