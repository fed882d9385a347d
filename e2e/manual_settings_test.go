//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/manual"
)

// settings calls Hostler as GARM or a GitLab runner would, with a block as its configuration.
func (r *perusal) settings(block manual.Block) {
	r.t.Helper()
	var read struct {
		Provider []struct {
			Type     string `toml:"provider_type"`
			External map[string]string
		}
		Runners []struct {
			Executor string
			Custom   map[string]toml.Primitive
		}
	}
	document, err := toml.Decode(block.Text, &read)
	if err != nil {
		r.t.Fatalf("%s: %v", block.Place, err)
	}
	// A program must be where the package puts it, and a file where the page has the reader put it.
	program := func(path string) string {
		lab.Contains(r.t, readFile(r.t, lab.Source("packaging/hostler.service")), "ExecStart="+path+" up ")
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
	case len(read.Provider) == 1 && read.Provider[0].Type == "external":
		external := read.Provider[0].External
		script += fmt.Sprintf("GARM_COMMAND=ListInstances GARM_CONTROLLER_ID=c GARM_POOL_ID=p GARM_INTERFACE_VERSION=%s GARM_PROVIDER_CONFIG_FILE=%s %s",
			external["interface_version"], file(external["config_file"]), program(external["provider_executable"]))
	case len(read.Runners) == 1 && read.Runners[0].Executor == "custom":
		for _, stage := range []string{"config", "prepare", "run", "cleanup"} {
			var executable string
			var args []string
			lab.Check(r.t, document.PrimitiveDecode(read.Runners[0].Custom[stage+"_exec"], &executable))
			lab.Check(r.t, document.PrimitiveDecode(read.Runners[0].Custom[stage+"_args"], &args))
			call, path, found := strings.Cut(strings.Join(args, " "), " "+stage+" ")
			equal(r.t, "whether "+stage+"_args names its stage", found, true)
			script += fmt.Sprintln(program(executable), call, stage, file(path), map[string]string{"run": "job.sh step_script | grep built"}[stage])
		}
	default:
		r.t.Fatalf("%s: no test knows whose settings these are", block.Place)
	}
	r.shell(script)
}
