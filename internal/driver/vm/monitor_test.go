//go:build linux

package vm

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/fuzz"
)

// Each command gets its own answer, whatever events come between and however the bytes arrive. Damage never gives an answer that was not sent.
func FuzzQMP(f *testing.F) {
	events := rapid.SliceOfN(rapid.SampledFrom([]string{`{"event": "STOP"}` + "\r\n", `{"event": "X", "data": {"return": {"status": "no"}, "error": "no"}}` + "\r\n"}), 0, 3)
	fuzz.Run(f, 300, func(t *rapid.T) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		ours, qemus := os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
		defer ours.Close()
		defer qemus.Close()
		conn, err := net.FileConn(ours)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		texts, refused, sent := rapid.SliceOfN(rapid.String(), 0, 4).Draw(t, "texts"), rapid.IntRange(0, 4).Draw(t, "refused"), ""
		for i, text := range texts {
			quoted, _ := json.Marshal(text)
			sent += strings.Join(events.Draw(t, "events"), "") + map[bool]string{false: `{"return": {"status": `, true: `{"error": {"desc": `}[i == refused] + string(quoted) + "}}\r\n"
		}
		last := fuzz.Text(`{"return": {"status": "last"}}`).Draw(t, "last")
		m := &monitor{ctx: t.Context(), conn: conn.(*net.UnixConn), lines: bufio.NewScanner(fuzz.Split(t, []byte(sent+last)))}
		for i, text := range texts {
			got, err := ask[status](m, "query-status", arguments{})
			if why, isRefusal := errors.AsType[*refusal](err); isRefusal != (i == refused) || isRefusal && why.Description != text || !isRefusal && (err != nil || got.Status != text) {
				t.Fatalf("answer %d is %+v, %v; want %q", i, got, err, text)
			}
		}
		if got, err := ask[status](m, "query-status", arguments{}); err == nil && !strings.Contains(strings.ToLower(last), `"return"`) {
			t.Fatalf("%q is taken for %+v", last, got)
		}
	})
}
