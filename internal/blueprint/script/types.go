package script

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/internal/blueprint"
)

const typesHead = `// The types of Hostler's blueprints, as printed by ` + "`hostler types`" + `.

interface Console {
  log(...values: unknown[]): void;
}
declare var console: Console;

declare module "hostler" {
  /** What --var gives to a script's function. */
  export type Vars = Readonly<Record<string, string | undefined>>;

  /** A lone item stands for a list of one. */
  export type List<T> = T | readonly T[];
`

var scalarTypes = [...]string{
	blueprint.ScalarText: "string", blueprint.ScalarInteger: "number", blueprint.ScalarNumber: "number", blueprint.ScalarBoolean: "boolean",
	blueprint.ScalarSize: "string | number", blueprint.ScalarDuration: "string", blueprint.ScalarAbsent: "undefined",
}

// Types returns the TypeScript declarations of the module "hostler".
func Types() string {
	top, _ := blueprint.Objects()
	declared := interfaces{}
	declared.declare(top)
	text := typesHead
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		text += declared[name]
	}
	return text + "}\n"
}

// interfaces holds the declarations of objects, by name.
type interfaces map[string]string

// declare returns the name of the object's interface.
func (d interfaces) declare(o *blueprint.Object) string {
	head, separator := o.Name, " extends "
	for _, base := range o.Bases {
		head, separator = head+separator+d.declare(base), ", "
	}
	var members strings.Builder
	for _, key := range o.Keys {
		if !key.Required {
			key.Name += "?"
		}
		fmt.Fprintf(&members, "    /** %s */\n    %s: %s;\n", strings.ReplaceAll(key.Meaning, "*/", `*\/`), key.Name, d.spell(key.Form))
	}
	d[o.Name] = fmt.Sprintf("\n  export interface %s {\n%s  }\n", head, &members)
	return o.Name
}

func (d interfaces) spell(f blueprint.Form) string {
	switch {
	case f.Values != nil:
		return "Record<string, " + d.spell(*f.Values) + ">"
	case f.Items != nil && f.Items.Object != nil && f.Items.Object.Name != "File":
		// Scripts join such lists, and could not spread one that may be a lone item. A key's file mostly comes alone.
		return "readonly (" + d.spell(*f.Items) + ")[]"
	case f.Items != nil:
		return "List<" + d.spell(*f.Items) + ">"
	}
	var types []string
	for _, scalar := range f.Scalars {
		types = append(types, scalarTypes[scalar])
	}
	for _, word := range f.Words {
		types = append(types, strconv.Quote(word))
	}
	if f.Object != nil {
		types = append(types, d.declare(f.Object))
	}
	return strings.Join(types, " | ")
}
