package blueprint_test

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/fuzz"
)

// awkward holds what means something to YAML or JSON.
var awkward = append(strings.Fields(`- ? : , [ ] { } # & * ! | > ' " % @ \ \u ~ << --- ... null true no 1 0x1 1e3 .inf 2024-01-02 a é 😀`),
	" ", ": ", " #", "\n", "\n\n", "\t", "\r", "\x1b", "\x7f", "\u0085", "\u00a0", "\u2028", "\ufeff", "\ufffe",
	strings.Repeat("word ", 30), strings.Repeat("k", 1100))

// textWithout draws text, mostly awkward, that has none of the banned characters.
func textWithout(banned string) *rapid.Generator[string] {
	joined := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(awkward), 0, 5), func(parts []string) string { return strings.Join(parts, "") })
	return rapid.OneOf(joined, joined, rapid.String()).Filter(func(text string) bool { return !strings.ContainsAny(text, banned) })
}

func drawBlueprint(t *rapid.T) api.Blueprint {
	argument := textWithout("\x00")
	name := textWithout("\x00=").Filter(func(text string) bool { return text != "" })
	template := api.Template{
		Image:      "nginx",
		CPU:        rapid.Float64Range(0.001, 4096).Draw(t, "cpu"),
		Memory:     api.Size(rapid.Int64Range(int64(6*api.MiB), int64(api.TiB)).Draw(t, "memory")),
		StopGrace:  new(api.Duration(rapid.Int64Min(0).Draw(t, "grace"))),
		Entrypoint: rapid.SliceOfN(argument, 0, 2).Draw(t, "entrypoint"),
		Command:    rapid.SliceOfN(argument, 0, 4).Draw(t, "command"),
		Env:        rapid.MapOfN(name, argument, 0, 4).Draw(t, "env"),
		Files: map[string]api.File{
			"/text" + textWithout("\x00/").Draw(t, "path"): {Text: textWithout("").Draw(t, "text")},
			"/binary": {Base64: append(rapid.SliceOf(rapid.Byte()).Draw(t, "binary"), 0xff)},
		},
	}
	networks := rapid.Permutation([]string{"back", "true", "no", "null", "10", "1e3"}).Draw(t, "networks")
	template.Networks, template.Exclusive = networks[:1], rapid.Bool().Draw(t, "exclusive")
	template.RescheduleAfter = api.Duration(rapid.Int64Range(10e9, 1e15).Draw(t, "reschedule after"))
	return api.Blueprint{
		Name: "shop", Services: map[string]api.Service{"web": {Template: template, Floating: networks[1]}},
		Networks: map[string]api.NetworkSpec{networks[0]: {Range: "10.5.0.0/24"}, networks[1]: {Range: "192.0.2.7", Floating: true}},
		Allow:    []api.Rule{{From: []string{"web"}, To: []string{"*.example.com", "eng/web:bank/db"}, Ports: []string{"443"}}},
	}.WithDefaults()
}

func TestWhatIsRenderedReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawBlueprint(t)
		document, err := json.Marshal(want)
		var rendered strings.Builder
		if err := errors.Join(err, blueprint.WriteYAML(&rendered, document)); err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{string(document), rendered.String()} {
			got, err := read(text)
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				t.Fatalf("%s\n%v\n%s", text, err, diff)
			}
		}
	})
}

// Were a fault hidden as the echo of nothing, an invalid blueprint would get through.
func FuzzDamagedFileIsValidOrRefusedWithPositions(f *testing.F) {
	sample, err := os.ReadFile("testdata/good/every-key.yaml")
	if err != nil {
		f.Fatal(err)
	}
	fuzz.Run(f, 300, func(t *rapid.T) {
		words := strings.SplitAfter(string(sample), " ")
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			at := rapid.IntRange(0, len(words)-1).Draw(t, "at")
			words[at] = rapid.OneOf(rapid.SampledFrom(slices.Concat(words, awkward)), fuzz.Text(words[at])).Draw(t, "word")
		}
		b, err := blueprint.Read(strings.NewReader(strings.Join(words, "")), "shop.yaml", "testdata/good")
		if err == nil {
			if faults := b.Validate(); len(faults) > 0 {
				t.Fatalf("accepted despite %v", faults)
			}
			return
		}
		errs, _ := errors.AsType[blueprint.Errors](err)
		if len(errs) == 0 || slices.ContainsFunc(errs, func(e blueprint.Error) bool { return e.Line < 1 || e.Column < 1 }) {
			t.Fatalf("no position in %q", err)
		}
	})
}
