// Package compose turns a Compose project into a blueprint, and names all that it cannot honour.
package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/compose-spec/compose-go/v2/consts"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/sirupsen/logrus"
	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// A File is a file that has been read.
type File struct {
	Path    string
	Content []byte
}

// Options says which project to read, as the flags of Compose do.
type Options struct {
	// Files are merged in order. With none, those that Compose would take are looked for in Dir.
	Files              []File
	Dir                string
	Name               string
	Profiles, EnvFiles []string
	// Environ is the client's variables, as NAME=value.
	Environ []string
}

// A Result is a project as a valid blueprint with its defaults.
type Result struct {
	Blueprint api.Blueprint
	Warnings  []string
	// Missing names the build contexts and secrets that the client lacks. The blueprint can be shown, but not applied.
	Missing []string
	// Variables holds those that the blueprint's secrets are read from. They may come from an env file.
	Variables map[string]string
}

// A reader holds what is known of one project.
type reader struct {
	// dir is what paths are relative to.
	dir       string
	files     []File
	documents []document
	env       types.Mapping
	// envFiles holds the absolute paths of the files that have added to env.
	envFiles []string
	// templates holds the position of each value with a $, and reading that of the text that compose-go works on.
	templates map[string]string
	reading   func() string

	warnings, faults, missing messages
}

// The names that Compose looks for, in its order.
var (
	defaultNames  = []string{"compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"}
	overrideNames = []string{"compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"}
)

// ErrNoProject says that a directory has no Compose file.
var ErrNoProject = errors.New("there is no compose.yaml or docker-compose.yml")

// Load reads a project. The warnings are also set when it fails.
func Load(ctx context.Context, options Options) (Result, error) {
	r := &reader{dir: options.Dir, files: options.Files, env: types.NewMapping(options.Environ)}
	project, err := r.load(ctx, options)
	if err != nil {
		return Result{Warnings: r.warnings}, err
	}
	c := convert(r, project)
	return Result{Blueprint: c.blueprint, Warnings: r.warnings, Missing: r.missing, Variables: c.variables}, r.faults.err()
}

func (r *reader) load(ctx context.Context, options Options) (*types.Project, error) {
	if len(r.files) > 0 {
		r.dir = filepath.Dir(r.files[0].Path)
		r.noteOverride()
	}
	defer r.hearWarnings()()
	if err := r.readVariables(options.EnvFiles); err != nil {
		return nil, err
	}
	if len(r.files) == 0 {
		if err := r.findFiles(); err != nil {
			return nil, err
		}
	}
	var err error
	if r.dir, err = filepath.Abs(filepath.Dir(r.files[0].Path)); err != nil {
		return nil, err
	}
	details := types.ConfigDetails{WorkingDir: r.dir, Environment: r.env}
	for _, file := range r.files {
		text, err := r.parse(file)
		if err != nil {
			return nil, err
		}
		if text != nil {
			details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: file.Path, Content: text})
		}
	}
	if len(details.ConfigFiles) == 0 {
		return nil, fmt.Errorf(`%s: the file is empty; a Compose file has at least "services"`, r.files[0].Path)
	}
	profiles := options.Profiles
	if len(profiles) == 0 {
		profiles = strings.Fields(strings.ReplaceAll(r.env[consts.ComposeProfiles], ",", " "))
	}
	name := cmp.Or(options.Name, r.env[consts.ComposeProjectName])
	project, err := r.merge(ctx, details, name, profiles)
	if len(r.faults) > 0 {
		return nil, r.faults.err() // any other error may follow from the blanks that these left
	} else if err != nil {
		return nil, r.explain(err)
	}
	if r.noteProfiles(project, profiles); name == "" {
		r.noteName(project)
	}
	return project, r.resolveEnvironments(project)
}

// merge has compose-go read the files. Relative paths stay relative, since that is what makes a bind travel.
func (r *reader) merge(ctx context.Context, details types.ConfigDetails, name string, profiles []string) (project *types.Project, err error) {
	defer func() {
		// compose-go takes the types of some values on trust before it has checked them.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a value is not of the kind that Compose expects (%v); look for a list in the place of a mapping, or the reverse", cause)
		}
	}()
	return loader.LoadWithContext(ctx, details, func(o *loader.Options) {
		o.SetProjectName(label(cmp.Or(name, filepath.Base(r.dir))), name != "")
		o.Profiles, o.ResolvePaths, o.SkipResolveEnvironment, o.SkipResolveLabels = profiles, false, true, true
		o.Interpolate.Substitute = r.substitute
	})
}

// substitute goes on after a fault, so that one run names all the variables that are missing.
func (r *reader) substitute(text string, variables template.Mapping) (string, error) {
	r.reading = func() string { return r.locateText(text) }
	defer func() { r.reading = nil }()
	value, err := template.Substitute(text, variables)
	if _, malformed := errors.AsType[*template.InvalidTemplateError](err); malformed {
		r.faults.add(r.reading(), fmt.Sprintf("%.80q has a $ that starts no variable; write $$ for a dollar sign", text))
	} else if err != nil {
		r.faults.add(r.reading(), err.Error()+"; set it in the environment or in .env")
	}
	return value, nil
}

// logging guards the process's logger, which is where compose-go sends its warnings.
var logging sync.Mutex

func (r *reader) hearWarnings() (stop func()) {
	logging.Lock()
	log, hooks := logrus.StandardLogger(), logrus.LevelHooks{}
	hooks.Add(r)
	out, hooks := log.Out, log.ReplaceHooks(hooks)
	log.SetOutput(io.Discard)
	return func() {
		log.ReplaceHooks(hooks)
		log.SetOutput(out)
		logging.Unlock()
	}
}

// Levels implements logrus.Hook.
func (r *reader) Levels() []logrus.Level { return []logrus.Level{logrus.WarnLevel} }

// Fire implements logrus.Hook.
func (r *reader) Fire(entry *logrus.Entry) error {
	switch name, unset := strings.CutSuffix(entry.Message, " variable is not set. Defaulting to a blank string."); {
	case unset && r.reading != nil:
		r.warnings.add(r.reading(), fmt.Sprintf("the variable %s is not set, so it is blank; set it in the environment or in .env", strings.Trim(strings.TrimPrefix(name, "The "), `"`)))
	case !strings.Contains(entry.Message, "`version` is obsolete"):
		r.warnings.add(r.files[0].Path, entry.Message)
	}
	return nil
}

// explain gives an error of compose-go the position of what it names.
func (r *reader) explain(err error) error {
	text := strings.TrimSuffix(err.Error(), ": invalid compose project")
	if text == "project name must not be empty" {
		text = "the directory's name has no ASCII letter or digit to name the blueprint by; give one with --name"
	}
	file := r.files[0].Path
	if match := regexp.MustCompile(`(?s)^validating (.+?): (.*)`).FindStringSubmatch(text); match != nil {
		file, text = match[1], strings.TrimSpace(match[2])
	}
	var p place
	if match := regexp.MustCompile(`^(?:services|jobs|volumes|networks|secrets|configs)\.[^\s:]+`).FindString(text); match != "" {
		p = strings.Split(match, ".")
	} else if match := regexp.MustCompile(`^service "(.+?)"`).FindStringSubmatch(text); match != nil {
		p = place{"services", match[1]}
	}
	if match := regexp.MustCompile(`additional properties '(.+?)'`).FindStringSubmatch(text); match != nil {
		p = p.at(match[1])
	}
	if strings.HasSuffix(text, " false schema") && len(p) > 2 {
		key, advice := p[len(p)-1], "remove it, or start it with x-"
		if meant := api.Nearest(key, slices.Sorted(maps.Keys(keysOf("yaml", reflect.TypeFor[types.ServiceConfig]())))); meant != "" && len(p) == 3 {
			advice = fmt.Sprintf("did you mean %q?", meant)
		}
		text = fmt.Sprintf("%s: unknown key %q; %s", strings.Join(p[:len(p)-1], "."), key, advice)
	}
	if position := r.locate(p); position != r.files[0].Path {
		file = position
	}
	return fmt.Errorf("%s: %s", file, text)
}

// Read reads a file up to a little past the limit on its size. It may be a pipe.
func Read(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(api.MaxBlueprintSize)+1))
	return File{path, content}, err
}

// cause leaves out the path, which messages give in their own words.
func cause(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}

func existing(dir string, names []string) (paths []string) {
	for _, name := range names {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func (r *reader) findFiles() error {
	var paths []string
	if list := r.env[consts.ComposeFilePath]; list != "" {
		for path := range strings.SplitSeq(list, cmp.Or(r.env[consts.ComposePathSeparator], string(os.PathListSeparator))) {
			paths = append(paths, r.local(path))
		}
	} else if len(existing(r.dir, defaultNames)) == 0 {
		return fmt.Errorf("%w in %s", ErrNoProject, r.dir)
	} else {
		for _, found := range [][]string{existing(r.dir, defaultNames), existing(r.dir, overrideNames)} {
			for i, path := range found {
				if i == 0 {
					paths = append(paths, path)
				} else {
					r.warnings.add(path, "it is not read, because "+found[0]+" comes first")
				}
			}
		}
	}
	for _, path := range paths {
		file, err := Read(path)
		if err != nil {
			return err
		}
		r.files = append(r.files, file)
	}
	return nil
}

func (r *reader) noteOverride() {
	if found := existing(r.dir, overrideNames); len(found) > 0 && len(r.files) == 1 && slices.Contains(defaultNames, filepath.Base(r.files[0].Path)) {
		r.warnings.add(found[0], "it is not read when -f names a file, as with Compose; name it too, or name the directory")
	}
}

// noteName warns if the project's name has lost characters, since another's could come to the same.
func (r *reader) noteName(project *types.Project) {
	written := ""
	for _, file := range r.files {
		for _, d := range r.documents {
			if node := child(d.root, "name"); d.file == file.Path && node != nil {
				written = node.Value
			}
		}
	}
	if written != "" && !strings.Contains(written, "$") && !strings.EqualFold(written, project.Name) {
		r.warn(place{"name"}, "the blueprint is named %s, since a name has only ASCII letters, digits and hyphens", label(project.Name))
	}
}

func (r *reader) noteProfiles(project *types.Project, chosen []string) {
	known := project.AllServices().GetProfiles()
	for _, job := range project.Jobs {
		known = append(known, job.Profiles...)
	}
	slices.Sort(known)
	for _, profile := range chosen {
		if profile != "*" && !slices.Contains(known, profile) {
			r.warnings.add(r.files[0].Path, fmt.Sprintf("no service has the profile %q; %s", profile, api.Suggest(profile, known)))
		}
	}
}

// parse checks the syntax and the size of a file and of those that it draws on, and keeps their positions.
// It returns the file's text, or nil if that says nothing.
func (r *reader) parse(file File) ([]byte, error) {
	text, err := blueprint.Text(file.Content, file.Path)
	if err != nil {
		return nil, err
	}
	roots, err := blueprint.Documents(text, file.Path)
	if len(roots) == 0 {
		return nil, err
	}
	for _, root := range roots {
		d := document{file.Path, root}
		r.documents = append(r.documents, d)
		r.noteNumbers(d)
		for _, reference := range references(root) {
			path := reference.Value
			if !filepath.IsAbs(path) {
				path = filepath.Join(filepath.Dir(file.Path), path)
			}
			// compose-go reports a file that is missing, since its name may hold variables.
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || slices.ContainsFunc(r.documents, func(d document) bool { return d.file == path }) {
				continue
			}
			other, err := Read(path)
			if err == nil {
				_, err = r.parse(other)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return text, nil
}

// references returns the names of the files that a document includes or extends.
func references(root *yaml.Node) (names []*yaml.Node) {
	for _, include := range items(child(root, "include")) {
		names = append(names, items(cmp.Or(child(include, "path"), include))...)
	}
	for _, service := range entries(child(root, "services")) {
		names = append(names, items(child(child(service, "extends"), "file"))...)
	}
	return names
}

// local returns the path on the client that a path in the project stands for.
func (r *reader) local(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(r.dir, path)
}
