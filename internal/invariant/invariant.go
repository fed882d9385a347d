// Package invariant finds where the cluster's promises do not hold. Tests, the simulation and `hostler doctor` all ask it.
//
// It works everything out again from the rows and from what the nodes really have, and shares no logic with the loops that it checks.
package invariant

import (
	"fmt"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// A Cluster is what is known of one at one moment.
type Cluster struct {
	*store.View
	// Nodes holds, by name, what has been found on those that could be asked.
	Nodes map[string]link.Inventory
	// Now is set if the leader has had time to act on all deadlines before it.
	Now time.Time
	// AtRest says that faults and requests have stopped for long enough that nothing should be left to do.
	AtRest bool
}

type findings []api.Breach

func (f *findings) add(promise api.Promise, format string, args ...any) {
	*f = append(*f, api.Breach{Promise: promise, Detail: fmt.Sprintf(format, args...)})
}

// owners finds what has two.
type owners struct {
	*findings
	promise api.Promise
	of      map[string]string
}

func (f *findings) owners(promise api.Promise) owners { return owners{f, promise, map[string]string{}} }

func (o owners) claim(what, owner string) {
	if other := o.of[what]; other != "" && other != owner {
		o.add(o.promise, "%s belongs to %s and to %s", what, other, owner)
	}
	o.of[what] = owner
}

// Check returns the breaches. With only a View, it checks what must hold after every commit.
func Check(c Cluster) []api.Breach {
	var f findings
	if !f.checkReferences(c.View) {
		return f // the rest would only be its echoes
	}
	f.checkOwners(c.View)
	f.checkLeases(c.View)
	f.checkRoom(c.View)
	f.checkRunning(c)
	f.checkLeftovers(c)
	if !c.Now.IsZero() {
		f.checkDeadlines(c)
	}
	if c.AtRest {
		f.checkRest(c)
	}
	return f
}
