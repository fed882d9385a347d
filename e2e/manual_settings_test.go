//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/manual"
)

var (
	tomlTable = regexp.MustCompile(`^(\[[a-z.]+]|\[\[[a-z.]+]]|)$`)
	tomlKey   = regexp.MustCompile(`^([a-z_]+) = (\d+|"[^"\\]*"|\[".*"])$`)
)

// tomlValues reads the little of TOML that the pages use, which is numbers, texts and lists of texts. It refuses all else.
func (r *perusal) tomlValues(block manual.Block) map[string][]string {
	r.t.Helper()
	values := map[string][]string{}
	for line := range strings.Lines(block.Text) {
		if line = strings.TrimSpace(line); tomlTable.MatchString(line) {
			continue
		}
		key := tomlKey.FindStringSubmatch(line)
		if key == nil || values[key[1]] != nil {
			r.t.Fatalf("%s: %q is no table, and no new key with a plain value", block.Place, line)
		}
		value := []string{strings.Trim(key[2], `"`)}
		if strings.HasPrefix(key[2], "[") {
			lab.Check(r.t, json.Unmarshal([]byte(key[2]), &value))
		}
		values[key[1]] = value
	}
	return values
}

// settings calls Hostler as GARM or a GitLab runner would, with a block as its configuration.
func (r *perusal) settings(block manual.Block) {
	r.t.Helper()
	values := r.tomlValues(block)
	value := func(key string) string { return strings.Join(values[key], " ") }
	// A program must be where the package puts it, and a file where the page has the reader put it.
	program := func(key string) string {
		lab.Contains(r.t, readFile(r.t, lab.Source("packaging/hostler.service")), "ExecStart="+value(key)+" up ")
		return "hostler"
	}
	file := func(path string) string {
		if !slices.Contains(r.page.Spans, path) {
			r.t.Fatalf("%s: Hostler is given the file %q, of which the page says nothing", block.Place, path)
		}
		return r.save("adapter.yaml", "cluster: admin.json\npools: [ci/linux]")
	}
	script := withPool + `cp "$HOSTLER_CONFIG" admin.json; echo 'echo built' >job.sh; export HOSTLER_GITLAB_JOB=1` + "\n"
	switch {
	case value("provider_type") == "external":
		script += fmt.Sprintf("GARM_COMMAND=ListInstances GARM_CONTROLLER_ID=c GARM_POOL_ID=p GARM_INTERFACE_VERSION=%s GARM_PROVIDER_CONFIG_FILE=%s %s",
			value("interface_version"), file(value("config_file")), program("provider_executable"))
	case value("executor") == "custom":
		for _, stage := range []string{"config", "prepare", "run", "cleanup"} {
			call, path, found := strings.Cut(value(stage+"_args"), " "+stage+" ")
			equal(r.t, "whether "+stage+"_args names its stage", found, true)
			script += fmt.Sprintln(program(stage+"_exec"), call, stage, file(path), map[string]string{"run": "job.sh step_script | grep built"}[stage])
		}
	default:
		r.t.Fatalf("%s: no test knows whose settings these are", block.Place)
	}
	r.shell(script)
}
