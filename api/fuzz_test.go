package api_test

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/fuzz"
)

// readsBack parses a text, and checks that the value's own spelling gives the same again.
func readsBack[T comparable](t *rapid.T, text string, parse func(string) (T, error), spell func(T) string) (value T, accepted bool) {
	value, err := parse(text)
	if err != nil {
		return value, false
	}
	if again, err := parse(spell(value)); err != nil || again != value {
		t.Fatalf("%q is %#v, and is spelt %q, which is %#v, %v", text, value, spell(value), again, err)
	}
	return value, true
}

// exactSize is ParseSize's twin, in rational numbers.
func exactSize(text string) *big.Rat {
	text = strings.TrimSpace(text)
	digits := strings.TrimRight(text, " kKmMgGtTiIbB")
	unit := strings.TrimRight(strings.TrimSpace(text[len(digits):]), "bB")
	size, _ := new(big.Rat).SetString("0" + digits + map[bool]string{false: ".0"}[strings.Contains(digits, ".")])
	base := int64(1024)
	if len(unit) == 1 && unit == strings.ToUpper(unit) {
		base = 1000
	}
	if unit != "" {
		for range strings.Index("kmgt", strings.ToLower(unit[:1])) + 1 {
			size.Mul(size, big.NewRat(base, 1))
		}
	}
	return size
}

func FuzzSizes(f *testing.F) {
	texts := fuzz.Text("256Mi", "1.5Gi", "500M", "1024Ti", "0", ".5 kb", "1125899906842623", "7.001TB")
	fuzz.Run(f, 3000, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		if size, accepted := readsBack(t, text, api.ParseSize, api.Size.String); accepted {
			off := new(big.Rat).Sub(exactSize(text), big.NewRat(int64(size), 1))
			if size < 0 || size > 1024*api.TiB || off.Abs(off).Cmp(big.NewRat(1, 1)) >= 0 {
				t.Fatalf("%q is %d, and not %s", text, size, exactSize(text).FloatString(1))
			}
		}
		size := api.Size(rapid.Int64Range(0, int64(1024*api.TiB)).Draw(t, "size"))
		if got, err := api.ParseSize(size.String()); got != size {
			t.Fatalf("%d reads back as %d, %v", size, got, err)
		}
	})
}

func FuzzDurationsAndSignals(f *testing.F) {
	durations, signals := fuzz.Text("30s", "1h 30m", "500ms", "7d", "1h0m0.5s", "2562047h", "0", "10m0s"), fuzz.Text("SIGTERM", "kill", "15", "SIGRTMIN+3", "33")
	fuzz.Run(f, 2000, func(t *rapid.T) {
		if d, _ := readsBack(t, durations.Draw(t, "duration"), api.ParseDuration, api.Duration.String); d < 0 {
			t.Fatalf("%s is negative", d)
		}
		d := api.Duration(rapid.Int64Min(0).Draw(t, "nanoseconds"))
		if got, err := api.ParseDuration(d.String()); got != d {
			t.Fatalf("%d reads back as %d, %v", d, got, err)
		}
		if number, accepted := readsBack(t, signals.Draw(t, "signal"), api.ParseSignal, api.SignalName); accepted && (number < 1 || number > 64) {
			t.Fatalf("%d is no signal", number)
		}
	})
}

var plainRange = regexp.MustCompile(`^(\d+)(?:-(\d+))?(?:/(tcp|udp))?$`)

func FuzzPorts(f *testing.F) {
	ranges, published := fuzz.Text("5432", "53/udp", "8000-8100", "all", "1-65535/tcp"), fuzz.Text("8080:80", "53:53/udp", "127.0.0.1:8080:80", "443")
	fuzz.Run(f, 3000, func(t *rapid.T) {
		text := ranges.Draw(t, "range")
		r, accepted := readsBack(t, text, api.ParsePortRange, api.PortRange.String)
		if m := plainRange.FindStringSubmatch(text); m != nil {
			first, _ := strconv.Atoi(m[1])
			last := first
			if m[2] != "" {
				last, _ = strconv.Atoi(m[2])
			}
			if sound := 1 <= first && first <= last && last <= 65535; sound != accepted || sound && (r.First != first || r.Last != last || (r.Protocol == api.UDP) != (m[3] == "udp")) {
				t.Fatalf("%q is %+v, %t", text, r, accepted)
			}
		} else if accepted && r.Protocol != api.AllProtocols && (r.First < 1 || r.Last < r.First || r.Last > 65535) {
			t.Fatalf("%q is %+v", text, r)
		}
		p, err := api.ParsePublish(published.Draw(t, "published"))
		if err != nil {
			return
		}
		again, err := api.ParsePublish(strings.TrimPrefix(fmt.Sprintf("%s:%d:%d/%s", p.Address, p.Port, p.To, p.Protocol), ":"))
		if err != nil || !cmp.Equal(p, again) || min(p.Port, p.To) < 1 || max(p.Port, p.To) > 65535 {
			t.Fatalf("%+v reads back as %+v, %v", p, again, err)
		}
	})
}

func FuzzRuleEnds(f *testing.F) {
	texts := fuzz.Text("db", "shop/db", "eng/web:shop/db", "10.0.0.0/8", "192.0.2.7", "api.example.com.", "*.example.com", "outside", "::1")
	parse := func(text string) (api.End, error) { return api.ParseEnd(text, "own") }
	spell := func(end api.End) string {
		switch {
		case end.Outside:
			return api.Outside
		case end.CIDR.IsValid():
			return end.CIDR.String()
		case end.IsWorkload():
			return strings.TrimPrefix(end.Tenant+":"+end.Blueprint+"/"+end.Workload, ":")
		}
		return end.Host
	}
	fuzz.Run(f, 3000, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		end, accepted := readsBack(t, text, parse, spell)
		if !accepted {
			return
		}
		if kinds := slices.DeleteFunc([]bool{end.Outside, end.CIDR.IsValid(), end.IsWorkload(), end.Host != ""}, func(is bool) bool { return !is }); len(kinds) != 1 {
			t.Fatalf("%q is %d things at once: %+v", text, len(kinds), end)
		}
		domain, wild := strings.CutPrefix(end.Host, "*.")
		if end.Host != "" && (api.MatchesHost(end.Host, domain) == wild || api.MatchesHost(end.Host, "a."+domain) != wild || api.MatchesHost(end.Host, "evil"+domain)) {
			t.Fatalf("%q covers the wrong names", end.Host)
		}
	})
}

// What is stored of a grant is read again, so reading must change nothing the second time.
func FuzzGrants(f *testing.F) {
	texts := fuzz.Text("host-path=/srv/data:ro", "host_path=/a//b/.", "host-path=/a:ro/", "capability=cap_net_admin", "device=/dev/fuse", "device=example.com/fpga", "port=1-1023",
		"ingress=*.Example.com.", "floating=10.0.0.0/8", "registry=localhost:5000", "privileged", "host-path=/a /", api.EveryPrivilege)
	fuzz.Run(f, 2000, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		grants, err := api.ParsePrivileges([]string{text})
		if err != nil {
			return
		}
		for _, grant := range grants {
			if again, err := api.ParsePrivileges([]string{string(grant)}); err != nil || len(again) != 1 || again[0] != grant {
				t.Fatalf("%q is stored as %q, which reads as %q, %v", text, grant, again, err)
			}
			if strings.HasSuffix(string(grant), ":ro") != strings.HasSuffix(strings.TrimSpace(text), ":ro") && strings.HasPrefix(string(grant), "host-path") {
				t.Fatalf("%q has become %q", text, grant)
			}
		}
	})
}

func FuzzImageURLs(f *testing.F) {
	texts := fuzz.Text("https://example.com/disk.qcow2", "http://user:secret@example.com:80/a?b", "https://[::1]/a#sha256="+strings.Repeat("aB", 32))
	spell := func(u api.ImageURL) string { return strings.TrimSuffix(u.URL+"#"+u.Algorithm+"="+u.Checksum, "#=") }
	fuzz.Run(f, 1000, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		if _, accepted := readsBack(t, text, api.ParseImageURL, spell); accepted {
			return
		}
		if _, err := api.ParseImageURL(text); strings.Contains(err.Error(), "secret") {
			t.Fatalf("the error repeats the password: %v", err)
		}
	})
}
