//go:build linux

package container

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/namespace"
)

// Tenants get their IDs from between these two. Below are those that useradd, systemd, SSSD and FreeIPA hand out by default,
// and above are systemd's again, and then those that some programs take for negative.
const (
	firstID, lastID = 0x7800_0000, 0x7ffd_ffff
	rangeCount      = (lastID + 1 - firstID) / namespace.RangeSize
)

// Ranges gives each tenant with confined containers on a node host IDs of its own. Only the instances' directories
// record them, so a range is free again once its tenant has no instance left.
type Ranges struct {
	// Instances holds the instances' directories, and Etc the host's passwd, group, subuid and subgid.
	Instances, Etc string

	mu       sync.Mutex
	byTenant map[string]namespace.Range
}

type claim struct {
	Tenant string          `json:"tenant"`
	IDs    namespace.Range `json:"ids"`
}

func (r *Ranges) claimPath(instance string) string {
	return filepath.Join(r.Instances, instance, "ids.json")
}

// Claim returns the range of an instance, whose directory exists. It never changes, for the instance's own files are stored with it.
func (r *Ranges) Claim(instance, tenant string) (namespace.Range, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held, err := atomicfile.Load[claim](r.claimPath(instance)); err == nil {
		return held.IDs, nil
	}
	if r.byTenant[tenant] == 0 {
		if err := r.recall(); err != nil {
			return 0, err
		}
	}
	if r.byTenant[tenant] == 0 {
		ids, err := r.free(tenant)
		if err != nil {
			return 0, err
		}
		r.byTenant[tenant] = ids
	}
	return r.byTenant[tenant], atomicfile.Save(r.claimPath(instance), claim{tenant, r.byTenant[tenant]}, atomicfile.SurviveCrash)
}

func (r *Ranges) recall() error {
	r.byTenant = map[string]namespace.Range{}
	instances, err := os.ReadDir(r.Instances)
	for _, instance := range instances {
		if held, err := atomicfile.Load[claim](r.claimPath(instance.Name())); err == nil {
			r.byTenant[held.Tenant] = held.IDs
		}
	}
	return err
}

// free starts looking at a hash of the name, so that a tenant mostly has the same IDs on every node and at every time.
func (r *Ranges) free(tenant string) (namespace.Range, error) {
	taken, err := r.ofHost()
	if err != nil {
		return 0, fmt.Errorf("find IDs that the host does not use: %w", err)
	}
	for _, ids := range r.byTenant {
		taken[ids] = true
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(tenant))
	for step := range uint32(rangeCount) {
		if ids := namespace.Range(firstID + (hash.Sum32()%rangeCount+step)%rangeCount*namespace.RangeSize); !taken[ids] {
			return ids, nil
		}
	}
	return 0, fmt.Errorf("the IDs from %d to %d are all taken, by other tenants or in %s; take them out of subuid and subgid there", firstID, lastID, r.Etc)
}

// ofHost returns the ranges in which the host has a user, a group or subordinate IDs.
func (r *Ranges) ofHost() (map[namespace.Range]bool, error) {
	taken := map[namespace.Range]bool{}
	take := func(start, count string) {
		from, _ := strconv.ParseUint(strings.TrimSpace(start), 10, 32) // what is no number takes nothing of ours
		size, _ := strconv.ParseUint(strings.TrimSpace(count), 10, 32)
		for id := max(from, firstID) &^ (namespace.RangeSize - 1); id < min(from+size, lastID); id += namespace.RangeSize {
			taken[namespace.Range(id)] = true
		}
	}
	for _, name := range []string{"passwd", "group", "subuid", "subgid"} {
		content, err := os.ReadFile(filepath.Join(r.Etc, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range strings.Lines(string(content)) {
			switch fields := append(strings.Split(line, ":"), "", "", ""); name {
			case "passwd":
				take(fields[2], "1")
				take(fields[3], "1")
			case "group":
				take(fields[2], "1")
			default:
				take(fields[1], fields[2])
			}
		}
	}
	return taken, nil
}
