package control

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const (
	hourlyBase = "images: {base: {from: debian, script: make, schedule: '@hourly'}}, "
	basePool   = "pools: {ci: {<<: *vm, image: base, ready: 2}}"
)

// yield ends the build of an image.
func (w *world) yield(image, digest string) {
	w.t.Helper()
	w.settle()
	vm := w.vm(api.BuildJob(image))
	w.tell(vm.Node, vm, link.Status{Generation: vm.Generation, State: api.StateSucceeded, Yield: link.ResolvedImage{Image: link.Image{Digest: digest, Form: link.FormDisk}}})
}

// wantImages checks the digests of a workload's instances that have a node, one after the other.
func (w *world) wantImages(workload, want string) {
	w.t.Helper()
	w.settle()
	got, instances := "", w.at("lab/"+workload)
	w.store.Read(func(v *store.View) {
		for _, instance := range instances {
			got += state.Templates.Get(v, instance.Template).Image.Digest
		}
	})
	if got != want {
		w.t.Fatalf("%s runs %q, want %q", workload, got, want)
	}
}

func TestWorkloadsWaitForTheFirstBuild(t *testing.T) {
	const text = hourlyBase + basePool + ", services: {db: {<<: *vm, image: base}}, jobs: {test: {<<: *vm, image: 'base:latest', cpu: 0.1}}"
	withVMs(t, "n1", text, func(w *world) {
		apply := w.lab(text)
		w.exit(1, w.vm("build-base"))
		w.expect(apply, api.OperationFailed, "lab/build-base-0 failed")
		apply = w.lab(text)
		w.want("running", len(w.at("lab/")), 1)
		if reason := w.labPool().Reason; reason != "waiting for the image base to be built" {
			w.t.Fatalf("the pool says %q", reason)
		}
		stale := w.labProposal(text)
		w.yield("base", "a")
		w.wantImages("", "aaaa")
		w.exit(0, w.vm("test"))
		w.expect(apply, api.OperationSucceeded, "")
		// This one was resolved while there was no image yet.
		w.want("changes", len(w.settled(w.Apply(context.Background(), anyRequest, stale)).Changes), 0)
	})
}

func (w *world) labPool() (status api.PoolStatus) {
	w.store.Read(func(v *store.View) { status, _ = PoolStatus(v, state.Services.Get(v, "default:lab/ci")) })
	return status
}

func TestWhatRunsGoesOnUntilItsNewImageIsBuilt(t *testing.T) {
	withVMs(t, "n1", db("command: ['false']")+", pools: {ci: {<<: *vm, ready: 2}}", func(w *world) {
		vm := w.vm("db-0")
		apply := w.lab(hourlyBase + basePool + ", " + db("image: base"))
		w.wantImages("db", "12")
		w.wantImages("ci", "1212")
		w.yield("base", "a")
		w.wantImages("", "aaa")
		w.expect(apply, api.OperationSucceeded, "")
		w.wantKept(vm, "n1")
	})
}

func TestBuildsKeepTheirTimetable(t *testing.T) {
	const text = "images: {base: {from: debian, script: make, schedule: '@hourly'}, top: {from: base, script: make, schedule: '30 5 * * *'}}"
	withVMs(t, "n1", text, func(w *world) {
		f := fleet{world: w}
		w.yield("base", "a")
		w.yield("top", "x")
		f.until(0, 59)
		w.wantImages("build", "")
		w.elect()
		f.until(1, 0)
		slow := w.vm("build-base")
		f.until(4, 10)
		w.wantKept(slow, "n1")
		w.yield("base", "b")
		w.yield("base", "c") // once for the three that were missed
		w.wantImages("build", "")
		f.until(5, 30)
		w.wantImages("build-top", "c")
	})
}

func TestAPoolMovesOnlyToABuildThatBoots(t *testing.T) {
	withVMs(t, "n1", hourlyBase+basePool, func(w *world) {
		w.yield("base", "a")
		time.Sleep(time.Hour + time.Second)
		w.yield("base", "bad")
		w.wantImages("ci", "aa")
		w.want("refusals", w.events("pool.image_refused"), 1)
		w.succeeds(w.applyLab(anyRequest, hourlyBase+basePool))
		w.wantImages("ci", "aa")
		w.want("refusals after an apply", w.events("pool.image_refused"), 2)

		time.Sleep(time.Hour)
		w.yield("base", "b")
		w.want("trials", w.count(func(i *state.Instance) bool { return i.Trial }), 1)
		w.want("for leases during it", w.labPool().Ready+w.labPool().Starting, 2)
		w.elect()
		w.wantImages("ci", "bb")
		w.want("trials left", w.count(func(i *state.Instance) bool { return i.Trial }), 0)
	})
}

func TestAPoolThatFillsItsNodesMakesRoomForATrial(t *testing.T) {
	withVMs(t, "n1", hourlyBase+"pools: {ci: {<<: *vm, image: base, cpu: 1.2, ready: 5}}", func(w *world) {
		w.yield("base", "a")
		time.Sleep(time.Hour + time.Second)
		w.settle()
		before := w.idle()
		w.yield("base", "bad")
		w.wantImages("ci", "aaa")
		w.want("spared", len(slices.DeleteFunc(before, func(i *state.Instance) bool { return len(w.at(i.Name())) == 0 })), 2)
		time.Sleep(time.Hour)
		w.yield("base", "b")
		w.wantImages("ci", "bbb")
	})
}
