//go:build linux && soak

package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// The residents must outlive every fault. They also lend their networks to the prober.
const residentsBlueprint = `
	name: residents
	services:
		sender: {kind: process, command: [sleep, infinity], cpu: 0.001, count: per-node, reschedule_after: 8760h}
		target: {<<: *idle, count: per-node, reschedule_after: 8760h}
	allow: [{from: sender, to: [target, ` + lab.SwitchAddress + `], ports: 7000/udp}]`

// processesOf returns the one process of each instance, by NODE/ID.
func processesOf(instances map[string]api.Instance) map[string][]int {
	processes := map[string][]int{}
	for _, instance := range instances {
		processes[instance.Node+"/"+instance.ID] = []int{instance.PID}
	}
	return processes
}

func (s *soak) checkResidents() {
	for resident, had := range s.residents {
		node, id, _ := strings.Cut(resident, "/")
		if has := s.Node(node).Cgroup().Child(id).Processes(); !slices.Equal(has, had) {
			s.t.Errorf("the resident %s had the processes %v, and has %v", resident, had, has)
		}
	}
}

const exclusives = servers + agents

// locks watches exclusive instances. All nodes see one directory, in which each index has a lock that its instance holds for life.
type locks struct {
	dir string
	// judged is how many lines of the journal have been looked at.
	judged, excused int
}

// The program ignores its stop signal, so that only the fence ends it.
func (l *locks) blueprint() string {
	return fmt.Sprintf(`
		name: locks
		services:
			holder:
				kind: process
				count: %d
				cpu: 0.001
				exclusive: true
				reschedule_after: 10s
				stop_grace: 1s
				workdir: %q
				command: [sh, -c, 'trap "" TERM; exec 9>>$HOSTLER_INDEX; flock -n 9 && is=alone || is=second; echo $is $HOSTLER_INDEX $(date +%%T) >>journal; flock 9; echo $$ >$HOSTLER_INDEX; exec sleep infinity']`, exclusives, l.dir)
}

func (l *locks) areHeld() (err error) {
	for index := range exclusives {
		holder, _ := os.ReadFile(filepath.Join(l.dir, strconv.Itoa(index)))
		name, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(holder)) + "/comm")
		err = errors.Join(err, lab.Unless(string(name) == "sleep\n", "the exclusive instance %d does not run", index))
	}
	return err
}

// newOverlaps returns the starts that have found another instance of their index alive.
func (l *locks) newOverlaps(t *testing.T) []string {
	journal, err := os.ReadFile(filepath.Join(l.dir, "journal"))
	lab.Check(t, err)
	lines := slices.Collect(strings.Lines(string(journal)))[l.judged:]
	l.judged += len(lines)
	return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "alone") })
}

func (l *locks) check(t *testing.T) {
	if overlaps := l.newOverlaps(t); len(overlaps) > 0 {
		t.Errorf("exclusive instances were alive twice: %q", overlaps)
	}
}

// excuse is for a round in which a node had neither an agent nor a supervisor to end its instances.
func (l *locks) excuse(t *testing.T) { l.excused += len(l.newOverlaps(t)) }

func (l *locks) String() string {
	return fmt.Sprintf("%d starts of exclusive instances, %d of them beside one on a node with neither agent nor supervisor", l.judged, l.excused)
}
