//go:build linux

package dns

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/miekg/dns"

	"github.com/hostler/hostler/internal/namespace"
)

// shortestAdmission is how long an answer lets new connections through, if its TTL is less. Programs keep answers longer than they should.
const shortestAdmission = 10 * time.Minute

// An admitter puts the addresses that were answered for a host rule into that rule's set.
type admitter struct {
	mu   sync.Mutex
	conn *nftables.Conn
}

// admit returns once the client may connect to the reply's addresses.
func (a *admitter) admit(zone *Zone, client netip.Addr, reply *dns.Msg, sets []string) (err error) {
	var elements, keys []nftables.SetElement
	for _, record := range reply.Answer {
		answer, ok := record.(*dns.A)
		if !ok {
			continue
		}
		key := slices.Concat(client.AsSlice(), []byte(answer.A.To4()))
		if !slices.ContainsFunc(keys, func(e nftables.SetElement) bool { return slices.Equal(e.Key, key) }) {
			life := min(max(time.Duration(answer.Hdr.Ttl)*time.Second, shortestAdmission), 24*time.Hour)
			elements, keys = append(elements, nftables.SetElement{Key: key, Timeout: life}), append(keys, nftables.SetElement{Key: key})
		}
	}
	if len(sets) == 0 || len(elements) == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.conn == nil {
		if err := namespace.InNet(zone.Namespace, func() (err error) {
			a.conn, err = nftables.New(nftables.AsLasting())
			return err
		}); err != nil {
			return err
		}
	}
	for _, name := range sets {
		set := &nftables.Set{Table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: zone.Table}, Name: name, HasTimeout: true}
		// Adding an element that exists does not renew it.
		err = errors.Join(err, a.conn.SetAddElements(set, elements), a.conn.SetDeleteElements(set, keys), a.conn.SetAddElements(set, elements))
	}
	if err = errors.Join(err, a.conn.Flush()); err != nil {
		a.disconnect() // answers to the failed batch may still be on their way
	}
	return err
}

func (a *admitter) disconnect() {
	if a.conn != nil {
		_ = a.conn.CloseLasting()
		a.conn = nil
	}
}

func (a *admitter) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.disconnect()
}
