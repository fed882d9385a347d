package script

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == Subcommand {
		os.Exit(Serve())
	}
	defaultLimits.Time = 2 * time.Minute // the machine may be busy
	m.Run()
}

type files map[string]string

// enter makes a directory of files the current one. A text that starts with "-> " is a symbolic link.
func enter(t *testing.T, all files) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "app")
	for name, text := range all {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			err = errors.Join(err, os.Symlink(target, path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(text), 0o644))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(dir)
}

func mustLoad(t *testing.T, path string, vars map[string]string) (b api.Blueprint, notes []string) {
	t.Helper()
	file, err := Load(path, vars, func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) })
	if err != nil {
		t.Fatal(err)
	}
	return file.Blueprint, notes
}

// refused wants main.ts to fail with a message that has the given parts, which are separated by "…".
func refused(t *testing.T, want string) {
	t.Helper()
	_, err := Load("main.ts", nil, t.Logf)
	if _, ok := errors.AsType[blueprint.Errors](err); !ok {
		t.Fatalf("got %v, want errors with positions", err)
	}
	rest := err.Error()
	for part := range strings.SplitSeq(want, "…") {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("got:\n%.1000v\nwant:\n%s", err, want)
		}
	}
}

// withWeb returns a script whose service has the given keys, on line 2.
func withWeb(keys string) string {
	return "export default (vars) => ({name: 'shop', services: {web: {image: 'nginx',\n" + keys + "}}})"
}

func TestAScriptGivesWhatYAMLDoes(t *testing.T) {
	enter(t, files{
		"main.ts": "\ufeff" + `import type { Vars } from "hostler";
			import { worker } from "./lib/worker.js";
			import sizes from "./sizes.json";
			enum Port { Web = 80 }
			export default async ({ count = "1", tag }: Vars) => {
				const services = { web: { image: "nginx:" + tag, count, publish: ["8080:" + Port.Web], user: undefined, files: { "/a": { path: "link.conf" } } } };
				for (const [name, memory] of Object.entries(sizes)) services[name] = worker({ memory });
				console.log("keys", Reflect.ownKeys({ a: 1 }), new Date(2020, 0, 1).toISOString());
				return { name: "shop", services, allow: [{ from: Object.keys(sizes), to: "web", ports: [Port.Web] }] };
			};`,
		"lib/worker.ts": `import { env } from "../env"; export const worker = (more: object) => ({ image: "worker", env, ...more });`,
		"env/index.js":  `export const env = { TEXT: "a <b> \"é😀\"\n\u2028", N: 1.5, ON: true, NO: "no" };` + "\n//# sourceMappingURL=absent.map",
		"sizes.json":    `{"small": "64Mi", "large": "1Gi"}`,
		"app.conf":      "listen 80\n", "link.conf": "-> app.conf",
		"../tsconfig.json": "not JSON", "../package.json": "not JSON",
		"same.yaml": `{name: shop, allow: [{from: [small, large], to: web, ports: 80}], services: {
			web: {image: "nginx:1.27", count: 3, publish: "8080:80", files: {/a: {text: "listen 80\n"}}},
			small: &worker {image: worker, memory: 64Mi, env: {TEXT: "a <b> \"é😀\"\n\u2028", N: 1.5, ON: true, NO: no}},
			large: {<<: *worker, memory: 1Gi}}}`,
	})
	t.Setenv("TZ", "Asia/Tokyo")
	got, notes := mustLoad(t, "main.ts", map[string]string{"count": "3", "tag": "1.27", "tga": "x"})
	want, err := blueprint.Load("same.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want.Blueprint, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{`keys ["a"] 2020-01-01T00:00:00.000Z`, "warning: main.ts does not use --var tga"}, notes); diff != "" {
		t.Error(diff)
	}
}

func TestErrorsPointAtTheSource(t *testing.T) {
	const lib = "interface Ignored {}\nexport const base = {\n  image: 'nginx',\n  memory: 'lots',\n};\nexport function fail(): never {\n  throw new Error('no luck');\n}"
	for name, test := range map[string]struct{ script, want string }{
		"syntax":           {"const a = 1;\nconst é = ;", `main.ts:2:11: Unexpected ";"`},
		"duplicate key":    {withWeb("image: 'redis'"), `main.ts:2:1: Duplicate key "image"`},
		"pattern":          {"\nexport default /(?<a/.test('')", "main.ts:2:"},
		"throw":            {"import {fail} from './lib';\n\nexport default () => fail();", "lib.ts:7:9: Error: no luck\nmain.ts:3:…called from here"},
		"run time":         {"type A = 1;\nconst a: any = null;\nexport default a.b;", "main.ts:3:…TypeError"},
		"rejection":        {"export default async () => {\n  throw new Error('late');\n}", "main.ts:2:…Error: late"},
		"getter":           {withWeb("get user() { throw 'text' }"), "main.ts:2:…text"},
		"unknown key":      {withWeb("  replicas: 2"), `main.ts:2:3: services.web: unknown key "replicas"; did you mean "count"?`},
		"validation":       {withWeb("after: ['db']"), `main.ts:2:1: services.web.after.0: no workload is named "db"`},
		"spread":           {"import {base} from './lib';\n" + withWeb("...base, count: 2"), "lib.ts:4:3: services.web.memory:"},
		"overridden":       {"import {base} from './lib';\n" + withWeb("...base, memory: 'more'"), "main.ts:3:10: services.web.memory:"},
		"computed key":     {"const services = {};\nservices['Web'] = {image: 'a'};\nexport default {name: 'a', services}", "main.ts:2:19: services.Web:"},
		"no export":        {"export const a = 1", "main.ts:1:1: the script gives no blueprint"},
		"empty":            {"", "main.ts:1:1: the script gives no blueprint"},
		"not a mapping":    {"export default 'shop'", `main.ts:1:1: found "shop"; expected a blueprint`},
		"pending":          {"export default new Promise(() => {})", "waits for a promise"},
		"function":         {withWeb("env: () => 1"), "main.ts:2:1: services.web.env: found a function"},
		"map":              {withWeb("env: new Map()"), "main.ts:2:1: services.web.env: found a Map"},
		"not a number":     {withWeb("count: Number(vars.n)"), "main.ts:2:1: services.web.count: found NaN…main.ts:2:…--var n=VALUE"},
		"hole":             {withWeb("command: ['a', undefined]"), "services.web.command.1: found undefined"},
		"octal":            {withWeb("files: {'/a': {text: 'a', mode: 0o644}}"), `write the mode as text`},
		"cycle":            {"const a = {};\na.services = a;\nexport default a", "services: the value contains itself"},
		"unset in text":    {withWeb("user: `u-${vars.id}`"), `main.ts:2:1: services.web.user: found "u-undefined"…--var id=VALUE`},
		"unset value":      {"export default ({name}) => ({name, services: {a: {image: 'a'}}})", "name:…main.ts:1:…--var name=VALUE"},
		"too large":        {withWeb("env: {A: 'x'.repeat(5e6)}"), "main.ts:2:7: services.web.env.A: the blueprint passes the limit of 4 MiB"},
		"clock":            {withWeb("user: Date.now()"), "main.ts:2:…cannot read the clock"},
		"date":             {withWeb("user: new Date()"), "main.ts:2:…cannot read the clock"},
		"random":           {withWeb("user: Math.random()"), "main.ts:2:…no random numbers"},
		"environment":      {withWeb("user: process.env.USER"), "main.ts:2:7: ReferenceError: process is not defined…--var"},
		"package":          {"import fs from 'node:fs'; export default fs", `main.ts:1:16: cannot import "node:fs"`},
		"missing import":   {"import a from './nothing'; export default a", `main.ts:1:15: cannot import "./nothing": there is no such`},
		"recursion":        {"const f = (): number =>\n f() + 1;\nexport default f", "main.ts:2:…nested too deeply"},
		"binary":           {"a\xff", "the byte 0xff on line 1 of main.ts is not UTF-8"},
		"computed require": {withWeb("user: require('./li' + String('b') + '.ts')"), "main.ts:2:"},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, files{"main.ts": test.script, "lib.ts": lib})
			refused(t, test.want)
		})
	}
}

func TestAScriptStaysInItsDirectory(t *testing.T) {
	const outside, link = "outside the script's directory", "a symbolic link must be relative, and stay in the script's directory"
	for name, test := range map[string]struct{ script, want string }{
		"import":            {"import a from '../other.ts'; export default a", outside},
		"linked import":     {"import a from './up/other.ts'; export default a", link},
		"file":              {withWeb("files: {'/a': {path: '../other.ts'}}"), "main.ts:2:…" + outside},
		"absolute file":     {withWeb("files: {'/a': {path: '/absent/file'}}"), outside},
		"linked file":       {withWeb("files: {'/a': {path: 'linked/Dockerfile'}}"), link},
		"user data":         {withWeb("kind: 'vm', user_data: {path: '../other.ts'}"), outside},
		"context":           {withWeb("build: '..'"), outside},
		"linked context":    {withWeb("build: {context: 'up'}"), link},
		"dockerfile":        {withWeb("build: {context: '.', dockerfile: '../other.ts'}"), outside},
		"linked dockerfile": {withWeb("build: 'linked'"), link},
		"secret":            {"export default {name: 'a', services: {a: {image: 'a'}}, secrets: {key: {path: '../other.ts'}}}", "secrets.key.path:…" + outside},
		"itself":            {"-> ../other.ts", link},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, files{"main.ts": test.script, "../other.ts": withWeb(""), "up": "-> ..", "linked/Dockerfile": "-> ../../other.ts"})
			refused(t, test.want)
		})
	}
}

func TestLimits(t *testing.T) {
	const slow, large = "stopped at its time limit of 1s", "stopped at its memory limit of 64Mi"
	place := "main.ts:2:…"
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		place = "" // the detector's own memory meets the kernel's limit first, which knows no line
	}
	for name, test := range map[string]struct{ script, want string }{
		"endless loop":    {"for (;;) { try { for (;;) {} } catch {} finally { continue } }", slow},
		"endless getter":  {withWeb("get user() { for (;;) {} }"), slow},
		"endless promise": {"const again = () => { Promise.resolve().then(again) }; again()", slow},
		"slow pattern":    {`export default /^(?=a)(a+)+\1$/.test("a".repeat(80) + "b")`, slow},
		"growth":          {"const all = [];\nfor (;;) all.push('x'.repeat(1e5));", place + large},
		"one allocation":  {"export default 'x'.repeat(2 ** 29)", large},
		"one buffer":      {"export default new Uint8Array(2 ** 31 - 1).fill(1)", large},
	} {
		t.Run(name, func(t *testing.T) {
			usual := defaultLimits
			t.Cleanup(func() { defaultLimits = usual })
			if test.want == slow {
				defaultLimits.Time = time.Second
			} else {
				defaultLimits.Memory = 64 * api.MiB
			}
			enter(t, files{"main.ts": test.script})
			refused(t, test.want)
		})
	}
}

func TestExamples(t *testing.T) {
	shop, notes := mustLoad(t, "../../../examples/scripts/shop.ts", map[string]string{"replicas": "3"})
	if got := shop.Services["cache-replica"].Replicas(); got != 3 || notes != nil {
		t.Errorf("there are %d replicas, and the notes %q", got, notes)
	}
	if pipeline, _ := mustLoad(t, "../../../examples/scripts/pipeline.js", nil); len(pipeline.Allow) != 3 {
		t.Errorf("the rules are %v", pipeline.Allow)
	}
}

// tsc checks the examples against them in `make lint`.
func TestTypes(t *testing.T) {
	types := Types()
	for _, want := range []string{
		"export interface Service extends Template, Placement {", "    name: string;", `    count?: number | "per-node";`,
		`    kind?: "container" | "vm" | "process";`, "    /** Replaces the image's ENTRYPOINT and drops its CMD. An empty list clears it. */\n    entrypoint?: List<string>;", "    ports: List<string | number>;",
	} {
		if !strings.Contains(types, want) {
			t.Errorf("the declarations lack %q", want)
		}
	}
	for name, refused := range map[string]string{"Template": " prepare?:", "SecretSource": " value?:"} {
		_, rest, _ := strings.Cut(types, "export interface "+name+" ")
		if members, _, _ := strings.Cut(rest, "\n  }\n"); members == "" || strings.Contains(members, refused) {
			t.Errorf("%s has%s which the reader refuses:\n%s", name, refused, members)
		}
	}
}

func TestTheLogHasALimit(t *testing.T) {
	for size, want := range map[int]string{maxLogSize: "xxx", maxLogSize + 1: "the rest of the script's log is left out"} {
		enter(t, files{"main.ts": fmt.Sprintf("console.log('x'.repeat(%d));\n", size-len("\n")) + withWeb("")})
		if _, notes := mustLoad(t, "main.ts", nil); len(notes) != 1 || !strings.HasPrefix(notes[0], want) {
			t.Errorf("%d bytes give %.100q", size, notes)
		}
	}
}

func TestNestingHasLimits(t *testing.T) {
	calls := func(depth int) files {
		return files{"main.ts": fmt.Sprintf("const f = (n: number): number => n > 1 ? f(n - 1) + 1 : 1;\nconsole.log(f(%d));\n", depth) + withWeb("")}
	}
	enter(t, calls(maxCalls-1)) // the script itself is one
	mustLoad(t, "main.ts", nil)
	enter(t, calls(maxCalls))
	refused(t, "nested too deeply")

	// No key takes so deep a value, so at the limit it is the next reader that refuses it.
	for depth, want := range map[int]string{maxDepth: `unknown key "deep"`, maxDepth + 1: "nested more than"} {
		enter(t, files{"main.ts": "export default {name: 'shop', deep: " + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"})
		refused(t, want)
	}
}
