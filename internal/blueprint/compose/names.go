package compose

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

// longestLabel leaves room in a DNS label for an index.
const longestLabel = 57

// label returns the DNS label for a name. It depends on nothing else, so that a volume keeps it whatever is added to the project.
func label(name string) string {
	if api.CheckLabel(name) == nil && len(name) <= longestLabel {
		return name
	}
	text := strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "-")
	if len(text) > longestLabel {
		const digits = 8
		text = fmt.Sprintf("%s-%.*x", text[:longestLabel-digits-1], digits/2, sha256.Sum256([]byte(name)))
	}
	return text
}

// claim notes who has a label among those of a kind. Renaming one of two that want it could hand it the other's data.
func (c *converter) claim(p place, kind, name, owner string) {
	key := [2]string{kind, name}
	if first, taken := c.owners[key]; !taken {
		c.owners[key] = owner
	} else if first != owner {
		c.fail(p, "%s and %s would both be the %s %s; rename one", first, owner, kind, name)
	}
}

// nameWorkloads gives each service a name that a blueprint allows. Its own becomes an alias.
func (c *converter) nameWorkloads() {
	labels := map[string]bool{}
	for _, w := range c.workloads {
		labels[label(w.key)] = true
	}
	for _, w := range c.workloads {
		w.name = label(w.key)
		if owner, _, indexed := api.SplitInstanceName(w.name); indexed && labels[owner] || w.name == api.Outside || w.name == "localhost" {
			w.name = label(w.name + "-service")
		}
		c.claim(w.place, "workload", w.name, w.key)
		w.aliases = append(w.aliases, w.key)
	}
}

// shareAliases settles who has each alias. All of a blueprint's instances see the same names, so only services on the same networks can share one.
func (c *converter) shareAliases() {
	owners := map[string]*workload{}
	for _, w := range c.workloads {
		owners[w.name], owners[strings.ToLower(w.key)] = w, w
	}
	for _, w := range c.workloads {
		given := map[string]bool{w.name: true, "": true, "localhost": true}
		for _, alias := range w.aliases {
			alias = strings.ToLower(alias)
			switch owner := owners[alias]; {
			case given[alias], w.HostNetwork:
			case owner != nil && owner != w && (owner.name == alias || !slices.Equal(owner.networks, w.networks)):
				c.warn(w.place, "the name %s leads only to %s, since a name means the same on all networks", alias, owner.key)
			case w.job != nil:
				c.warn(w.place, "it runs as the job %s, which is not found as %s", w.name, alias)
			default:
				owners[alias], w.Aliases = w, append(w.Aliases, alias)
			}
			given[alias] = true
		}
	}
}
