package buildah

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestBases(t *testing.T) {
	got := bases("\ufeffARG TAG=1 BASE FLAVOUR=-slim\r\n"+`ARG TOOL="tool:${TAG}"
# FROM commented
from --platform=linux/amd64 \
  # why
  golang:$TAG AS Build
ARG TAG=inner
FROM ${BASE:-debian}
COPY --chown=1 --from=build /a /a
COPY --from=0 /a /a
RUN --mount=type=bind,from=team/assets,target=/a true
RUN python <<EOF
from os import path
EOF
FROM $TOOL
FROM node:22$FLAVOUR
FROM scratch
`, map[string]string{"TAG": "2", "FLAVOUR": ""})
	want := map[string]string{"golang:$TAG": "golang:2", "${BASE:-debian}": "debian", "team/assets": "team/assets", "$TOOL": "tool:2", "node:22$FLAVOUR": "node:22"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the bases (-want +got):\n%s", diff)
	}
}

func TestSettingsThatUseAnArgumentAreKeyedByIt(t *testing.T) {
	// Each ! stands where the marker belongs.
	const want = "FROM a\nENV PATH=/x:$PATH\nARG U \\\n  V\nARG W=${V}x\n!ENV A=1 \\\n# note\n  B=${V}\nRUN a && \\\n# why\n  env V=$V make\nRUN <<EOF\nenv V=$V make\nEOF\n!label w=$W\r\n!COPY a /$U/\nUSER app"
	text := strings.ReplaceAll(want, "!", "")
	if got := regexp.MustCompile(`ARG hostler_\w{16}=1\n`).ReplaceAllString(keyedByArgs(text, nil), "!"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestTheKeyOfAStepFollowsTheArgumentsThatItUses(t *testing.T) {
	const text = "ARG GLOBAL=g\nFROM a\nARG GLOBAL\nARG V=v\nARG W=${V}x\nARG OTHER=o\nENV A=$W$GLOBAL\nARG LATE"
	key := func(text string, given map[string]string) string {
		return regexp.MustCompile(`hostler_\w+`).FindString(keyedByArgs(text, given))
	}
	for name, matters := range map[string]bool{"GLOBAL": true, "V": true, "W": true, "OTHER": false, "LATE": false} {
		if changed := key(text, map[string]string{name: ""}) != key(text, nil); changed != matters {
			t.Errorf("giving %s changes the key: %t", name, changed)
		}
		if changed := key(strings.Replace(text, name+"=", name+"=new", 1), nil) != key(text, nil); changed != matters {
			t.Errorf("another default of %s changes the key: %t", name, changed)
		}
	}
}

func TestInstructions(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff from a\r\n\r\n# b \\\nRUN c \\ \r\n\n  # d\n e\\\nf \\": "FROM a; RUN c ef",
		"# syntax=x\n#Escape = `\nENV A=c:\\\nENV B=1 `\n C=2":          `ENV A=c:\; ENV B=1 C=2`,
		"# note\n# escape=`\nENV A=1 \\\n B=`\nUSER c":                  "ENV A=1 B=`; USER c",
		"COPY <<a <<-'b.c' \\\n /\nb.c\n a\na\r\nENV\n\tb.c\nUSER d":    "COPY <<a <<-'b.c' /; USER d",
		"RUN cat 3<< EOF\nENV \\\nEOF\nUSER a":                          "RUN cat 3<< EOF; USER a",
		"# cat <<a\nRUN echo ' <<a' \" <<a\" <<<a x<<a\nUSER b\na":      "RUN echo ' <<a' \" <<a\" <<<a x<<a; USER b; A",
		"RUN echo $((1 << BITS))\nUSER a":                               "RUN echo $((1 << BITS)); USER a",
	} {
		var got []string
		for _, in := range instructions(text) {
			got = append(got, strings.Join(append([]string{in.keyword}, in.words...), " "))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%q has %q, not %s", text, got, want)
		}
	}
}

func TestADockerfilesOwnIgnoreFileIsFound(t *testing.T) {
	dockerfile := filepath.Join(t.TempDir(), "Containerfile")
	for _, want := range []string{dockerfile + ".containerignore", dockerfile + ".dockerignore"} {
		if err := os.WriteFile(want, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if got := ownIgnoreFile(dockerfile); got != want {
			t.Errorf("got %q, not %s", got, want)
		}
	}
}
