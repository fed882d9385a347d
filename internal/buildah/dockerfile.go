package buildah

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hostler/hostler/api"
)

// dockerfilePath returns the file that a build names, or else the first of the usual ones that exists.
func dockerfilePath(build api.Dockerfile) string {
	if filepath.IsAbs(build.File) {
		return build.File
	}
	path := filepath.Join(build.Context, cmp.Or(build.File, "Dockerfile"))
	if other := filepath.Join(build.Context, "Containerfile"); build.File == "" && !exists(path) && exists(other) {
		return other
	}
	return path
}

// ownIgnoreFile returns the one that buildah prefers to the context's for a Dockerfile, if there is one.
func ownIgnoreFile(dockerfile string) string {
	for _, suffix := range []string{".dockerignore", ".containerignore"} {
		if exists(dockerfile + suffix) {
			return dockerfile + suffix
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// ReadDockerfile returns the instructions of a build, or names what is missing of its context and its file.
func ReadDockerfile(build api.Dockerfile) (string, error) {
	switch info, err := os.Stat(build.Context); {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the build context %s does not exist; create it, or correct the path", build.Context)
	case err != nil:
		return "", fmt.Errorf("cannot read the build context: %w", err)
	case !info.IsDir():
		return "", fmt.Errorf("the build context %s is not a directory; name the one that holds the Dockerfile", build.Context)
	case build.Text != "":
		return build.Text, nil
	}
	path := dockerfilePath(build)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("there is no Dockerfile at %s; create it, or name another", path)
	}
	text, err := os.ReadFile(path)
	return string(text), err
}

// bases returns the images that a Dockerfile draws on, by how it writes them, with its arguments filled in.
func bases(text string, given map[string]string) map[string]string {
	found, stages, args := map[string]string{}, map[string]bool{"scratch": true}, map[string]string{}
	expand := func(word string) string {
		return os.Expand(strings.Trim(word, `"'`), func(name string) string {
			name, fallback, _ := strings.Cut(name, ":-")
			return cmp.Or(args[name], fallback)
		})
	}
	add := func(word string) {
		if name := expand(word); !stages[strings.ToLower(name)] && strings.Trim(name, "0123456789") != "" && api.CheckImageName(name) == nil {
			found[word] = name
		}
	}
	global := true
	for _, in := range instructions(text) {
		words := in.words
		for ; len(words) > 0 && strings.HasPrefix(words[0], "--"); words = words[1:] {
			for option := range strings.SplitSeq(strings.TrimPrefix(words[0][len("--"):], "mount="), ",") {
				if source, ok := strings.CutPrefix(option, "from="); ok {
					add(source)
				}
			}
		}
		switch {
		case in.keyword == "ARG" && global:
			for _, word := range words {
				name, fallback, _ := strings.Cut(word, "=")
				value, isGiven := given[name]
				if !isGiven {
					value = expand(fallback)
				}
				args[name] = value
			}
		case in.keyword == "FROM" && len(words) > 0:
			add(words[0])
			if global = false; len(words) > 2 {
				stages[strings.ToLower(words[2])] = true
			}
		}
	}
	return found
}

// keyedByArgs returns a Dockerfile whose steps are not taken from the cache once an argument that they use has changed.
// buildah compares all but RUN as they are written, and an ARG by its name alone, so it would keep the old value.
// A further ARG before the step, whose name depends on the values, makes the difference visible.
func keyedByArgs(text string, given map[string]string) string {
	var keyed strings.Builder
	variable, done := regexp.MustCompile(`\$\{?(\w+)`), 0
	// digests holds, for each argument that is declared so far, one of all that decides its value.
	digests := map[string]string{}
	for _, in := range instructions(text) {
		used := ""
		for _, use := range variable.FindAllStringSubmatch(strings.Join(in.words, " "), -1) {
			used += digests[use[1]]
		}
		switch in.keyword {
		case "ARG":
			for _, word := range in.words {
				name, _, _ := strings.Cut(word, "=")
				value, isGiven := given[name]
				digests[name] = digest(fmt.Sprintf("%s %s %q %t %q", digests[name], used, in.words, isGiven, value))
			}
		case "ENV", "LABEL", "USER", "WORKDIR", "EXPOSE", "VOLUME", "STOPSIGNAL", "COPY", "ADD":
			if used != "" {
				fmt.Fprintf(&keyed, "%sARG hostler_%s=1\n", text[done:in.start], digest(used))
				done = in.start
			}
		}
	}
	return keyed.String() + text[done:]
}

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
