//go:build linux

package supervisor

import (
	"encoding/json"
	"net"
	"strings"
	"testing"
)

// This server lacks its tables, so writing to one panics with the lock held.
func TestAPanicCostsOnlyItsRequest(t *testing.T) {
	s := &server{}
	for _, c := range []struct {
		verb verb
		want string
	}{{verbGuest, "internal error at supervisor/guests.go"}, {verbGuest, "internal error"}, {verbInspect, "internal error"}, {verbZones, ""}} {
		agent, supervisor := net.Pipe()
		go s.serve(supervisor)
		question, _ := json.Marshal(request{Verb: c.verb, Dir: t.TempDir()})
		_, _ = agent.Write(question)
		var answer response
		if err := json.NewDecoder(agent).Decode(&answer); err != nil || !strings.HasPrefix(answer.Error, c.want) || c.want == "" && answer.Error != "" {
			t.Errorf("%s: got %q, %v", c.verb, answer.Error, err)
		}
		_ = agent.Close()
	}
}
