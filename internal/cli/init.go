package cli

import (
	"bytes"
	"cmp"
	_ "embed" // for the starter
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

//go:embed starter.yaml
var starterText string

const schemaFile = "hostler.schema.json"

// initialised is what init prints as JSON.
type initialised struct {
	Name   string `json:"name"`
	File   string `json:"file"`
	Schema string `json:"schema"`
}

func (a *app) initBlueprint() *cobra.Command {
	command := &cobra.Command{
		Use: "init [NAME]", Short: "Write a first blueprint, which an editor can complete", Args: arity(0, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Write a first blueprint, and beside it " + schemaFile + ", from which an editor with the YAML language\n" +
			"server completes and checks its keys. NAME is the directory's by default. It overwrites nothing, and needs no cluster.",
		Example: "  hostler init\n  hostler init shop -f deploy/shop.yaml",
	}
	path := command.Flags().StringP("file", "f", "", "the YAML file to write (default NAME.yaml)")
	command.RunE = func(_ *cobra.Command, args []string) error {
		dir := filepath.Dir(*path)
		made := initialised{Name: cmp.Or(optional(args), nameAfter(dir)), Schema: filepath.Join(dir, schemaFile)}
		made.File = cmp.Or(*path, made.Name+".yaml")
		if err := cmp.Or(api.CheckLabel(made.Name), a.checkTenantFlag()); err != nil {
			return badInput(err)
		}
		if ending := filepath.Ext(made.File); ending != ".yaml" && ending != ".yml" {
			return badInputf("-f %s: the blueprint is YAML; give a name that ends in .yaml", made.File)
		}
		composeFiles, _ := fs.Glob(os.DirFS(dir), "*compose.y*ml")
		if err := writeStarter(made, a.tenant); err != nil {
			return err
		}
		if len(composeFiles) > 0 {
			note("there is a Compose file here too, which `hostler apply -f %s` takes as it is", filepath.Join(dir, composeFiles[0]))
		}
		return show(a, made, func() {
			note("wrote %s, and %s for your editor; `hostler apply -f %[1]s` starts it", made.File, made.Schema)
		})
	}
	return command
}

// nameAfter makes a blueprint's name of a directory's.
func nameAfter(dir string) string {
	dir, _ = filepath.Abs(dir)
	name := strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-"), "-")
	if api.CheckLabel(name) != nil {
		return "app"
	}
	return name
}

func writeStarter(made initialised, tenant string) error {
	schema, err := blueprint.JSONSchema()
	if err != nil {
		return err
	}
	head := made.Name
	if tenant != "" {
		head += "\ntenant: " + tenant
	}
	if err := os.MkdirAll(filepath.Dir(made.File), 0o755); err != nil {
		return badInput(err)
	}
	text := strings.NewReplacer("SCHEMA", schemaFile, "NAME", head).Replace(starterText)
	if err := writeNew(made.File, []byte(text), 0o644); errors.Is(err, fs.ErrExist) {
		return badInputf("%s is there already, and is left as it is; give another NAME, or another file with -f", made.File)
	} else if err != nil {
		return err
	}
	if err := writeNew(made.Schema, schema, 0o644); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if present, _ := os.ReadFile(made.Schema); !bytes.Equal(present, schema) {
		note("warning: %s is not this version's; `hostler schema > %[1]s` replaces it", made.Schema)
	}
	return nil
}
