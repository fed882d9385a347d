//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/manual"
)

// A lineRule matches command lines of the manual, written as in "ceph.md: hostler ceph status".
type lineRule struct {
	pattern *regexp.Regexp
	// test types them, and fails if it leaves one out. Without a test, they are not run.
	test string
}

func typedBy(test, pattern string) lineRule { return lineRule{regexp.MustCompile(pattern), test} }

func notRun(pattern string) lineRule { return typedBy("", pattern) }

// lineRules holds the lines that TestTheManualsExamples leaves alone. The first rule that matches counts.
var lineRules = []lineRule{
	notRun(`: (sudo )?(\S+=\S+ )?(apt-get|systemctl) `), // they change the machine
	notRun(`: (sudo )?(nvidia-ctk|garm-cli|tsc) `),      // the tests do not install them
	notRun(`: (sudo |\S+=\S+ )?(make|go) `),             // they build Hostler, or run these tests

	typedBy("TestTheKeyOfTheSecretsMayBeSupplied", `^secrets.md: .*/secret.key`),
	typedBy("TestTheKeyOfTheSecretsIsNotInAnExternalEtcd", `hostler up --etcd`),
	typedBy("TestRemovingNodesAndServers", `hostler (up --join|node rm)`),
	typedBy("TestExamplesThatAskOrGoOn", `hostler (up|restore|backup verify|run -it|(audit|events) -f)\b|--encrypt|--reboot-window`),
	typedBy("TestRecoverFromOneServer", `hostler recover`),
	typedBy("TestTimetabledBackupAndWhatItDoesNotKnow", `^backup.md: hostler (scale|volume adopt)`),
	typedBy("TestCephIsWatchedAndManaged", `: (hostler )?ceph `),
	typedBy("TestCephVolumesGrowAndAreCloned", `hostler volume (snapshot|clone)`),
	typedBy("TestPeopleSignInWithOpenIDConnect", `^sign-in.md: hostler (login|whoami|logout|sign-in set oidc)`),
	typedBy("TestACIJobTradesItsIDTokenForALeasersToken", `hostler sign-in set forge`),
	typedBy("TestPeopleSignInWithKerberos", `^directory.md: (kadmin|kinit|.* kerberos)`),
	typedBy("TestPeopleSignInWithLDAP", `^directory.md: hostler (sign-in|login|directory)`),
	typedBy("TestWorkloadsUseTheirTicketsAndSeeThemRenewed", `hostler ticket add`),
	typedBy("TestAVMsProgramEndsAsAContainersDoes", `hostler run --kind vm`),
	typedBy("TestAVMKeepsItsDisk", `hostler vm snapshot`),
	typedBy("TestAStreamSurvivesAMigration", `^vms.md: hostler (vm migrate|node drain)`),
	typedBy("TestACloudServesABurstAndALease", `^machines.md: hostler (provider set|apply)`),
}

// A pageLine is a statement of a block that is fenced as sh.
type pageLine struct{ place, text string }

// rule returns nil for a line that TestTheManualsExamples runs.
func (l pageLine) rule() *lineRule {
	page, _, _ := strings.Cut(filepath.Base(l.place), ":")
	for i, rule := range lineRules {
		if rule.pattern.MatchString(page + ": " + l.text) {
			return &lineRules[i]
		}
	}
	return nil
}

func linesOf(t *testing.T, block manual.Block) (lines []pageLine) {
	t.Helper()
	statements, err := manual.Statements(block.Text)
	lab.Check(t, err)
	for _, statement := range statements {
		lines = append(lines, pageLine{block.Place, statement.Text})
	}
	return lines
}

// writtenPages returns all pages but the reference, which comes from the code.
var writtenPages = sync.OnceValues(func() ([]manual.Page, error) {
	pages, err := manual.ReadAll(lab.Source("."))
	return slices.DeleteFunc(pages, func(p manual.Page) bool { return filepath.Dir(p.Path) == lab.Source("docs/reference") }), err
})

func allLines(t *testing.T) (lines []pageLine) {
	t.Helper()
	pages, err := writtenPages()
	lab.Check(t, err)
	for _, page := range pages {
		for _, block := range page.Blocks {
			if block.Language == "sh" {
				lines = append(lines, linesOf(t, block)...)
			}
		}
	}
	return lines
}

// testSources returns the code of these tests and of the lab.
func testSources(t *testing.T) (code string) {
	t.Helper()
	tests, _ := filepath.Glob("*_test.go")
	helpers, _ := filepath.Glob("lab/*.go")
	for _, path := range append(tests, helpers...) {
		code += readFile(t, path)
	}
	return code
}

func TestEveryExampleHasATest(t *testing.T) {
	t.Parallel()
	code, lines := testSources(t), allLines(t)
	for i, rule := range lineRules {
		if !slices.ContainsFunc(lines, func(l pageLine) bool { return l.rule() == &lineRules[i] }) {
			t.Errorf("no line is left for the rule %s", rule.pattern)
		}
		_, body, _ := strings.Cut(code, "\nfunc "+rule.test+"(")
		if body, _, _ = strings.Cut(body, "\n}\n"); rule.test != "" && !strings.Contains(body, "examplesFor(t)") {
			t.Errorf("there is no %s that calls examplesFor", rule.test)
		}
	}
	entries, err := os.ReadDir(lab.Source("examples"))
	lab.Check(t, err)
	for _, entry := range entries {
		if !regexp.MustCompile(`Source\("examples/` + regexp.QuoteMeta(entry.Name()) + `["/]`).MatchString(code) {
			t.Errorf("no test uses examples/%s", entry.Name())
		}
	}
}
