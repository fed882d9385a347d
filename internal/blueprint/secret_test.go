package blueprint

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestBadSecretsAndTimetablesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		`secrets: {a: {path: ./absent}}, jobs: {j: {image: x}}`:                            "absent does not exist",
		`secrets: {a: {}}, jobs: {j: {image: x}}`:                                          "secrets.a: the secret has no value",
		`secrets: {a: {path: ., env: A}}, jobs: {j: {image: x}}`:                           "one source",
		`secrets: {a/b: {env: A}}, jobs: {j: {image: x}}`:                                  `"a/b" is not the name of a secret`,
		`jobs: {j: {image: x, env: {A: {secret: "a b"}}}}`:                                 `"a b" is not the name of a secret`,
		`jobs: {j: {image: x, files: {/a: {secret: ""}}}}`:                                 `"" is not the name of a secret`,
		`jobs: {j: {image: x, env: {A: b}, secret_env: {A: c}}}`:                           "both a value and a secret",
		`services: {p: {kind: vm, image: x, agent: false, env: {A: {secret: a}}}}`:         "from its agent",
		`jobs: {j: {image: x, schedule: "61 * * * *"}}`:                                    "jobs.j.schedule: \"61 * * * *\" is not a cron expression",
		`jobs: {j: {image: x, schedule: "0 0 30 2 *"}}`:                                    "never comes",
		`jobs: {j: {image: x, schedule: "@every 1ms"}}`:                                    "is not an interval",
		`jobs: {j: {image: x, schedule: "@daily", timezone: Mars/Olympus}}`:                "is not a time zone",
		`jobs: {j: {image: x, schedule: "@daily", overlap: skp}}`:                          `did you mean "skip"`,
		`jobs: {j: {image: x, overlap: skip}}`:                                             `it goes with "schedule"`,
		`jobs: {j: {image: x, schedule: "@daily"}}, services: {s: {image: x, after: [j]}}`: `"j" has a schedule`,
	} {
		_, err := Read(strings.NewReader("{name: a, "+text+"}"), "a.yaml", t.TempDir())
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "a.yaml:1:") || !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %q, want one fault with %q", text, got, want)
		}
	}
}

func TestOnlyTheSecretsThatAreUsedAreRead(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("EMPTY_SECRET", "")
	for name, content := range map[string][]byte{"key": {0, 255, '\n'}, "large": make([]byte, api.MaxSecretSize+1)} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	spec, err := Read(strings.NewReader(`{name: a, secrets: {key: {path: key}, large: {path: large}, empty: {env: EMPTY_SECRET}, unset: {env: UNSET_SECRET}, unused: {env: UNSET_SECRET}},
		jobs: {j: {image: x, secret_env: {A: key, B: large, C: empty, D: unset}}}}`), "a.yaml", dir)
	if err != nil {
		t.Fatal(err)
	}
	sent, faults := WithSecretValues(spec)
	if string(sent.Secrets["key"].Value) != "\x00\xff\n" || sent.Secrets["empty"].Value == nil || spec.Secrets["key"].Value != nil {
		t.Errorf("the values are %q and %q", sent.Secrets["key"].Value, sent.Secrets["empty"].Value)
	}
	if got := fmt.Sprint(faults); len(faults) != 2 || !strings.Contains(got, "secrets.large: the value is over") || !strings.Contains(got, "secrets.unset: the variable UNSET_SECRET is not set") {
		t.Errorf("the faults are %s", got)
	}
}
