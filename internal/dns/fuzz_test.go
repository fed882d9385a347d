//go:build linux

package dns

import (
	"testing"

	"github.com/miekg/dns"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/fuzz"
)

var engineer = Profile{Tenant: "eng", Blueprint: "shop", Networks: []string{"default"}}

// A client with no rules is never told an address of another tenant's, and never has a name forwarded.
func FuzzNames(f *testing.F) {
	zone := zoneFor(engineer)
	names := fuzz.Text("db.", "db-0.shop.", "DB.shop.eng.internal.", "api.bank.eu.ops.internal.", "api-0.bank.", "4.128.1.10.in-addr.arpa.", "_x._tcp.db.", `a\.b.example.com.`, ".")
	fuzz.Run(f, 2000, func(t *rapid.T) {
		kind := rapid.SampledFrom([]uint16{dns.TypeA, dns.TypeSRV, dns.TypePTR, dns.TypeAAAA, dns.TypeANY}).Draw(t, "type")
		query := &dns.Msg{}
		if packet, err := new(dns.Msg).SetQuestion(dns.Fqdn(names.Draw(t, "name")), kind).Pack(); err != nil || query.Unpack(packet) != nil {
			return
		}
		reply, _ := zone.answer(asker, query)
		if reply == nil {
			t.Fatalf("%v is forwarded", query.Question)
		}
		if _, err := reply.Pack(); err != nil || reply.Id != query.Id {
			t.Fatalf("%v cannot be sent: %v", reply, err)
		}
		for _, record := range append(reply.Answer, reply.Extra...) {
			if a, is := record.(*dns.A); is && map[string]bool{"10.1.128.4": true, "10.1.0.12": true, "10.1.128.7": true}[a.A.String()] {
				t.Fatalf("%v is told", a)
			}
		}
	})
}
