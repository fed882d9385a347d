package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/blueprint/compose"
	"github.com/hostler/hostler/internal/blueprint/script"
	"github.com/hostler/hostler/internal/buildah"
	"github.com/hostler/hostler/internal/policy"
)

// sources holds the flags that say which files a command reads, and how.
type sources struct {
	paths, vars []string
	compose     compose.Options
	// applying is set if build contexts and secrets must be there. Otherwise those that are not get a warning.
	applying bool
}

func sourceFlags(command *cobra.Command, usage string) *sources {
	s, flags := &sources{}, command.Flags()
	flags.StringArrayVarP(&s.paths, "file", "f", nil, usage)
	flags.StringArrayVar(&s.vars, "var", nil, "a parameter of a JavaScript or TypeScript blueprint, as NAME=VALUE; may be repeated")
	flags.StringArrayVar(&s.compose.Profiles, "profile", nil, "also take a Compose file's services of this profile; may be repeated")
	flags.StringArrayVar(&s.compose.EnvFiles, "env-file", nil, "read a Compose file's variables from this file, and not from .env; may be repeated")
	flags.StringVar(&s.compose.Name, "name", "", "the name of a Compose file's blueprint (default: the project's, or its directory's)")
	_ = command.MarkFlagFilename("file", "yaml", "yml", "json", "js", "mjs", "ts", "mts")
	return s
}

// withBlueprint gives a command its -f flag. The file is checked before any cluster is looked for.
func (a *app) withBlueprint(command *cobra.Command, run func(context.Context, api.Blueprint) error, runTenancy func(context.Context, api.Tenancy) error) *cobra.Command {
	s := sourceFlags(command, "a blueprint or a script, tenants and partitions, a Compose file or its directory (default .), or - for standard input; may be repeated for Compose files")
	s.applying = command.Name() != "render"
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) > 0 && len(s.paths) == 0 {
			return badInputf("name the file with -f, like -f %s", args[0])
		}
		return arity(0, 0)(command, args)
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		files, err := s.load(command.Context())
		switch {
		case err != nil:
			return badInput(err)
		case len(files) > 1:
			return badInputf("name one blueprint with -f; only Compose files are merged")
		case files[0].Tenancy != nil:
			return runTenancy(command.Context(), *files[0].Tenancy)
		}
		if err := a.checkAlone(command, files[0]); err != nil {
			return badInput(err)
		}
		spec := files[0].Blueprint
		if a.tenant != "" && spec.Tenant != "" && a.tenant != spec.Tenant {
			return badInputf("the blueprint belongs to the tenant %s, and --tenant says %s; leave one out", spec.Tenant, a.tenant)
		}
		return run(command.Context(), spec)
	}
	return command
}

// A source is what makes one blueprint: a directory, one file, or Compose files that are merged.
type source struct {
	dir       string
	files     []compose.File
	isCompose bool
}

// gather reads the files. All Compose files make one project, and each directory another.
func (s *sources) gather() (all []source, err error) {
	if len(s.paths) == 0 {
		return []source{{dir: ".", isCompose: true}}, nil
	}
	project := -1
	for _, path := range s.paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			all = append(all, source{dir: path, isCompose: true})
			continue
		}
		file, err := readSource(path)
		switch {
		case err != nil:
			return nil, err
		case project >= 0 && !script.Is(path) && compose.Overrides(file):
			all[project].files = append(all[project].files, file)
		case !script.Is(path) && compose.Is(file):
			project, all = len(all), append(all, source{files: []compose.File{file}, isCompose: true})
		default:
			all = append(all, source{files: []compose.File{file}})
		}
	}
	return all, nil
}

func readSource(path string) (compose.File, error) {
	if path != "-" {
		return compose.Read(path)
	}
	content, err := io.ReadAll(io.LimitReader(os.Stdin, int64(api.MaxBlueprintSize)+1))
	return compose.File{Path: "<stdin>", Content: content}, err
}

// load returns what the files hold, in their order.
func (s *sources) load(ctx context.Context) (files []blueprint.File, err error) {
	all, err := s.gather()
	if err != nil {
		return nil, err
	}
	if o := s.compose; (o.Name != "" || len(o.Profiles)+len(o.EnvFiles) > 0) && !slices.ContainsFunc(all, func(s source) bool { return s.isCompose }) {
		return nil, fmt.Errorf("--name, --profile and --env-file are for Compose files, and %s is a blueprint; leave them out", s.paths[0])
	}
	if len(s.vars) > 0 && !slices.ContainsFunc(s.paths, script.Is) {
		return nil, errors.New("--var is for JavaScript and TypeScript blueprints; leave it out, or give a Compose file its variables in the environment")
	}
	for _, source := range all {
		var file blueprint.File
		var missing []string
		if source.isCompose {
			file.Blueprint, missing, err = s.loadProject(ctx, source)
		} else if file, err = s.loadFile(source.files[0]); err == nil {
			missing = missingContexts(source.files[0].Path, file.Blueprint)
		}
		if err != nil {
			return nil, err
		}
		if len(missing) > 0 && s.applying {
			return nil, errors.New(strings.Join(missing, "\n"))
		}
		printWarnings(missing)
		files = append(files, file)
	}
	return files, nil
}

// loadFile reads any file but Compose's.
func (s *sources) loadFile(file compose.File) (blueprint.File, error) {
	if script.Is(file.Path) {
		vars, err := pairs("var", s.vars)
		if err != nil {
			return blueprint.File{}, err
		}
		return script.Load(file.Path, vars, note)
	}
	return blueprint.ReadFile(bytes.NewReader(file.Content), file.Path, filepath.Dir(file.Path))
}

func (s *sources) loadProject(ctx context.Context, project source) (spec api.Blueprint, missing []string, err error) {
	options := s.compose
	options.Dir, options.Files, options.Environ = project.dir, project.files, os.Environ()
	if options.Name != "" {
		if err := api.CheckLabel(strings.ReplaceAll(options.Name, "_", "-")); err != nil {
			return spec, nil, fmt.Errorf("--name: %w", err)
		}
	}
	result, err := compose.Load(ctx, options)
	printWarnings(result.Warnings)
	if errors.Is(err, compose.ErrNoProject) {
		advice := "name a blueprint or a Compose file with -f, or write a first one with `hostler init`"
		if found, _ := fs.Glob(os.DirFS(project.dir), "*.y*ml"); len(found) > 0 {
			advice = "name a blueprint with -f, like -f " + filepath.Join(project.dir, found[0])
		}
		err = fmt.Errorf("%w; %s", err, advice)
	}
	// A blueprint's secrets are read from the client's variables, which those of .env must join.
	for name, value := range result.Variables {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return result.Blueprint, result.Missing, err
}

func missingContexts(path string, spec api.Blueprint) (missing []string) {
	workloads := spec.Workloads()
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		if w := workloads[name]; w.Build != nil {
			if _, err := buildah.ReadDockerfile(*w.Build); err != nil {
				missing = append(missing, fmt.Sprintf("%s: %s.%s.build: %v", path, w.Section(), name, err))
			}
		}
	}
	return missing
}

// loadBlueprints reads the blueprints of the files, and fills in their tenants.
func (a *app) loadBlueprints(ctx context.Context, from *sources) ([]api.Blueprint, error) {
	files, err := from.load(ctx)
	if err != nil {
		return nil, err
	}
	var blueprints []api.Blueprint
	for _, file := range files {
		if file.Tenancy != nil {
			return nil, badInputf("a file holds tenants or partitions; name a blueprint")
		}
		spec := file.Blueprint
		spec.Tenant = cmp.Or(spec.Tenant, a.tenant, api.DefaultTenant)
		if slices.ContainsFunc(blueprints, func(b api.Blueprint) bool { return b.Name == spec.Name && b.Tenant == spec.Tenant }) {
			return nil, badInputf("two of the files are the blueprint %s; name one", spec.Name)
		}
		blueprints = append(blueprints, spec)
	}
	return blueprints, nil
}

// checkAlone judges a file's assertions for render. Plan and apply leave them to the cluster, which knows more.
func (a *app) checkAlone(command *cobra.Command, file blueprint.File) error {
	spec := file.Blueprint
	if command.Name() != "render" || len(spec.Assert) == 0 {
		return nil
	}
	spec.Tenant = cmp.Or(spec.Tenant, a.tenant, api.DefaultTenant)
	return file.Locate(policy.TrafficOf([]api.Blueprint{spec}).Check(spec))
}
