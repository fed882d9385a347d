package compose

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/hostler/hostler/api"
)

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
		if meant := api.Nearest(key, slices.Sorted(maps.Keys(composeServiceKeys()))); meant != "" && len(p) == 3 {
			advice = fmt.Sprintf("did you mean %q?", meant)
		}
		if len(p) == 3 && slices.Contains(extendable, key) {
			advice = "a blueprint's keys go under " + extension
		}
		text = fmt.Sprintf("%s: unknown key %q; %s", strings.Join(p[:len(p)-1], "."), key, advice)
	}
	if match := regexp.MustCompile(`refers to undefined (volume|network|secret|config) `).FindStringSubmatch(text); match != nil {
		text += "; declare it under " + match[1] + "s, at the top of the file"
	}
	if position := r.locate(p); position != r.files[0].Path {
		file = position
	}
	return fmt.Errorf("%s: %s", file, text)
}
