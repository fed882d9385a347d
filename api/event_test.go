package api

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestTheManualHasEveryCode(t *testing.T) {
	manual, err := os.ReadFile("../docs/events.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed, known []string
	_, table, _ := strings.Cut(string(manual), "## Codes")
	for _, row := range regexp.MustCompile("(?m)^\\| `(.*?)` \\| (\\w*) \\| (\\w*) ?\\|").FindAllStringSubmatch(table, -1) {
		listed = append(listed, strings.Join(row[1:], " "))
	}
	for _, kind := range EventKinds() {
		known = append(known, fmt.Sprint(kind.Code(), " ", kind.Severity(), " ", kind.Manner()))
	}
	if diff := cmp.Diff(known, listed); diff != "" {
		t.Errorf("-catalogue +manual:\n%s", diff)
	}
	if text := fmt.Sprintf("For %d minutes after the first", EventFoldWindow/time.Minute); !strings.Contains(string(manual), text) {
		t.Errorf("the manual lacks %q", text)
	}
}

func TestASignHasItsOwnCodeAndSeverity(t *testing.T) {
	for sign, want := range map[string]Severity{SignKernelPanic: SeverityError, SignCloudInitFailed: SeverityError, SignLogin: SeverityInfo, "mine": SeverityInfo} {
		if kind := ConsoleEvent(sign); kind.Code() != "console."+sign || kind.Severity() != want {
			t.Errorf("%s gives %+v", sign, kind)
		}
	}
}
