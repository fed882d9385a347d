package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/blueprint/script"
)

// varFlag gives a command that reads blueprints its --var.
func (a *app) varFlag(command *cobra.Command) {
	command.Flags().StringArrayVar(&a.vars, "var", nil, "a parameter of a JavaScript or TypeScript blueprint, as NAME=VALUE; may be repeated")
}

// loadScript runs the file at path if it is a script.
func (a *app) loadScript(path string) (file blueprint.File, isScript bool, err error) {
	if !script.Is(path) {
		if len(a.vars) > 0 {
			note("warning: --var has no effect on %s, which is not a script", path)
		}
		return file, false, nil
	}
	vars, err := pairs("var", a.vars)
	if err == nil {
		file, err = script.Load(path, vars, note)
	}
	return file, true, err
}

func (a *app) types() *cobra.Command {
	return &cobra.Command{
		Use: "types", Short: "Print the TypeScript declarations for blueprints", Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  hostler types >hostler.d.ts",
		RunE: func(*cobra.Command, []string) error {
			text := script.Types()
			return show(a, map[string]string{"declarations": text}, func() {
				for line := range strings.Lines(text) {
					say("%s", strings.TrimSuffix(line, "\n"))
				}
			})
		},
	}
}
