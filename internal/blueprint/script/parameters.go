package script

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/hostler/hostler/internal/blueprint"
)

const maxUnset = 10

// parameters is the object that a script's function is called with. It notes
// what is read, so that a variable that is forgotten or misspelt gets a word.
type parameters struct {
	run   *run
	read  map[string]bool
	unset blueprint.Errors
}

func (p *parameters) Get(name string) goja.Value {
	first := !p.read[name]
	p.read[name] = true
	if text, given := p.run.Vars[name]; given {
		return p.run.vm.ToValue(text)
	}
	if builtIn := name == "toJSON" || p.run.vm.NewObject().Get(name) != nil; first && !builtIn && len(p.unset) < maxUnset {
		p.unset = append(p.unset, p.run.here().Fault("note: the variable %q is not set; if it has no default, give it with --var %[1]s=VALUE", name))
	}
	return nil
}

func (p *parameters) Has(name string) bool {
	_, given := p.run.Vars[name]
	p.read[name] = p.read[name] || given
	return given
}

func (p *parameters) Keys() []string              { return slices.Sorted(maps.Keys(p.run.Vars)) }
func (p *parameters) Set(string, goja.Value) bool { return false }
func (p *parameters) Delete(string) bool          { return false }

func (p *parameters) unread() (warnings []string) {
	for _, name := range p.Keys() {
		if !p.read[name] {
			warnings = append(warnings, fmt.Sprintf("warning: %s does not use --var %s", p.run.Path, name))
		}
	}
	return warnings
}

// spoils reports whether a text has a variable in it that is not set, as `shop:${tag}` would.
// The bundle spells the value as "void 0", so the word is in it only if the author wrote it as text.
func (p *parameters) spoils(text string) bool {
	has := func(text string) bool { return strings.Contains(text, "undefined") }
	return len(p.unset) > 0 && has(text) && !has(strings.ReplaceAll(p.run.bundle.code, `= "undefined"`, "")) &&
		!slices.ContainsFunc(slices.Collect(maps.Values(p.run.Vars)), has)
}
