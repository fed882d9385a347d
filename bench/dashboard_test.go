//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// timeInPage runs a statement in the page, and returns how long it is from then until a text is painted.
func timeInPage(browser *lab.Browser, statement, text string) time.Duration {
	return time.Duration(lab.Eval[float64](browser, fmt.Sprintf(`new Promise((done) => {
		const began = performance.now(), look = () => document.body.innerText.includes(%q) ? setTimeout(() => done(1e6 * (performance.now() - began))) : requestAnimationFrame(look);
		%s;
		requestAnimationFrame(look);
	})`, text, statement)))
}

// BenchmarkDashboard times the pages of a cluster with 10,000 instances in 100 blueprints. All but ten are pending,
// which costs more to show than running, for the scheduler is asked why.
func BenchmarkDashboard(b *testing.B) {
	const blueprints, each, window = 100, 100, 20 * time.Second
	node := lab.StartNode(b)
	for i := range blueprints {
		node.Apply(fmt.Sprintf("name: app%02d\nservices: {web: {<<: *idle, count: %d, on: {rack: none}}}", i, each), "--detach", "--timeout", "1h")
	}
	node.Apply("name: runs\nservices: {web: {<<: *idle, count: 10}}")
	lab.Eventually(b, func() error {
		count := len(lab.JSON[[]api.Instance](node, "ps"))
		return lab.Unless(count > blueprints*each, "there are %d instances", count)
	})
	browser := node.Browse()
	press := func(name string) string {
		return fmt.Sprintf(`[...document.querySelectorAll("a")].find((a) => a.innerText.trim() === %q).click()`, name)
	}
	steps := []struct {
		name, statement, text string
		times                 series
	}{
		{name: "instances", statement: press("Instances"), text: "Page 1 of 201"},
		{name: "search", statement: `const box = document.querySelector("input"); box.value = "app77/web-5"; box.dispatchEvent(new Event("input"))`, text: "app77/web-59"},
		{name: "blueprints", statement: press("Blueprints"), text: "app99"},
		{name: "blueprint", statement: press("app42"), text: "0 of 100 ready"},
		{name: "nodes", statement: press("Nodes"), text: "Cores reserved"},
		{name: "overview", statement: press("Overview"), text: "100 workloads need attention"},
	}
	for b.Loop() {
		for i, step := range steps {
			steps[i].times = append(steps[i].times, timeInPage(browser, step.statement, step.text))
		}
	}
	for _, step := range steps {
		step.times.report(b, step.name+"-")
	}
	browser.Shoot("large-overview")
	rest := func(name string) {
		pids := ownProcesses(b, node)
		before := cpuTime(b, pids)
		time.Sleep(window) // the span that is measured
		b.ReportMetric(100*(cpuTime(b, pids)-before).Seconds()/window.Seconds(), name+"-%core")
	}
	rest("watched")
	browser.Click("Sign out")
	rest("unwatched")
}
