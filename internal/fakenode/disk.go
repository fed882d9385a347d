//go:build linux

package fakenode

import (
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/image"
)

// writeBack is how long the kernel takes to put on the disk what nobody has waited for.
const writeBack = 30 * time.Second

// A Fate is what a power cut does to a file that was not yet on the disk.
type Fate int

// The fates, and their number.
const (
	Written Fate = iota
	Old
	Empty
	Fates
)

type file struct {
	// old is the last content that is known to be on the disk, or nil. The present one is there from safeAt on.
	content, old []byte
	safeAt       time.Time
}

func (m *Machine) loseUnwritten(fate func(path string) Fate) {
	for name, f := range m.files {
		if f.safeAt.After(time.Now()) {
			f.content, f.safeAt = map[Fate][]byte{Written: f.content, Old: f.old, Empty: {}}[fate(name)], time.Time{}
		}
		if f.content == nil {
			delete(m.files, name)
		}
	}
}

func (m *Machine) names(dir string) (names []string) {
	for name := range m.dirs {
		if rest, below := strings.CutPrefix(name, dir+"/"); below && !strings.Contains(rest, "/") {
			names = append(names, rest)
		}
	}
	slices.Sort(names)
	return names
}

func (m *Machine) remove(dir string) {
	within := func(name string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }
	maps.DeleteFunc(m.dirs, func(name string, _ bool) bool { return within(name) })
	maps.DeleteFunc(m.files, func(name string, _ *file) bool { return within(name) })
	id := path.Base(dir)
	delete(m.disks, id)
	if m.running(id) == nil {
		delete(m.processes, id)
	}
}

// instanceOf returns the ID in a path below an instance's directory.
func instanceOf(name string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(name, instancesDir+"/"), "/")
	return id
}

type disk struct{ hand }

func (d disk) Read(name string) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.files[name]; f != nil {
		return f.content, nil
	}
	return nil, fs.ErrNotExist
}

func (d disk) Write(name string, data []byte, durability atomicfile.Durability) error {
	return d.take(Step{Name: "write " + path.Base(name), Of: instanceOf(name), Instant: durability == atomicfile.SurviveCrash}, func() error {
		if !d.dirs[path.Dir(name)] {
			return fs.ErrNotExist
		}
		next := &file{content: data}
		if durability == atomicfile.SurviveCrash {
			next.safeAt = time.Now().Add(writeBack)
		}
		if was := d.files[name]; was != nil {
			if next.old = was.content; was.safeAt.After(time.Now()) {
				next.old = was.old
			}
		}
		d.files[name] = next
		return nil
	})
}

func (d disk) MkdirAll(dir string) error {
	return d.take(Step{Name: "make a directory", Of: instanceOf(dir), Instant: true, Sure: true}, func() error {
		for ; dir != dataDir; dir = path.Dir(dir) {
			d.dirs[dir] = true
		}
		return nil
	})
}

func (d disk) RemoveAll(dir string) error {
	return d.take(Step{Name: "remove the directory", Of: instanceOf(dir)}, func() error {
		d.remove(dir)
		return nil
	})
}

// Rename keeps only the name, for nothing reads what has been set aside.
func (d disk) Rename(from, to string) error {
	return d.take(Step{Name: "rename the directory", Of: instanceOf(from)}, func() error {
		d.remove(from)
		d.dirs[to] = true
		return nil
	})
}

func (d disk) Exists(name string) bool {
	return look(d.Machine, func() bool { return d.dirs[name] || d.files[name] != nil })
}

func (d disk) Names(dir string) []string {
	return look(d.Machine, func() []string { return d.names(dir) })
}

func (disk) Space() (image.Disk, error) {
	return image.Disk{Free: 900 * api.GiB, Total: 1000 * api.GiB}, nil
}

// SetClock sets the time of day ahead, or back, while there is no agent. A program has only one such clock, so it is the past that moves.
func (m *Machine) SetClock(ahead time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.files {
		f.content, f.old = ShiftTimes(f.content, -ahead), ShiftTimes(f.old, -ahead)
	}
	for _, p := range m.processes {
		if p.Started = p.Started.Add(-ahead); p.Exit != nil {
			p.Exit = &api.Exit{Code: p.Exit.Code, Time: p.Exit.Time.Add(-ahead)}
		}
	}
}

var jsonTime = regexp.MustCompile(`"\d{4}-\d\d-\d\dT[^"]+"`)

// ShiftTimes moves all the times in JSON, but for zero ones.
func ShiftTimes(data []byte, by time.Duration) []byte {
	if by == 0 || len(data) == 0 {
		return data
	}
	return jsonTime.ReplaceAllFunc(data, func(text []byte) []byte {
		var at time.Time
		if at.UnmarshalJSON(text) == nil && !at.IsZero() {
			text, _ = at.Add(by).MarshalJSON()
		}
		return text
	})
}
