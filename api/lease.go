package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Values that apply where a request is silent. None of the times exceeds a pool's max_ttl.
const (
	DefaultTTL = Duration(time.Hour)
	// DefaultAttendedTTL is how long what a client has leased outlives it.
	DefaultAttendedTTL = Duration(time.Minute)
	DefaultHold        = Duration(time.Hour)
	DefaultLeaseWait   = Duration(10 * time.Minute)
)

// Limits on a lease.
const (
	MinTTL = Duration(time.Second)
	// MaxLeased is how many instances one transaction can hand over.
	MaxLeased    = 100
	maxWants     = 16
	maxLeaseText = 255
	// MaxEndowment bounds the files and variables together.
	MaxEndowment = 4 * MiB
)

// LeasePrefix starts the ID of every lease.
const LeasePrefix = "lease-"

// IsLeaseID reports whether a reference has the form of a lease's ID.
func IsLeaseID(ref string) bool {
	digits, found := strings.CutPrefix(ref, LeasePrefix)
	return found && len(digits) == 19 && strings.Trim(digits, "0123456789abcdef") == ""
}

// A LeaseRequest asks for instances of pools, all or none.
type LeaseRequest struct {
	Pools    []Want            `json:"pools"`
	TTL      Duration          `json:"ttl,omitempty" doc:"How long it lasts unless it is renewed. Default: 1h, or 1m if it is attended."`
	Attended bool              `json:"attended,omitempty" doc:"Its holder renews it while it lives, so the TTL does not say how long it is needed."`
	MayHold  Duration          `json:"may_hold,omitempty" doc:"The length of a hold that may be asked for later. The lease is refused if its pools would not allow that."`
	Priority *int              `json:"priority,omitempty" doc:"Orders it among its tenant's work; higher goes first. Default: 1."`
	Labels   map[string]string `json:"labels,omitempty" doc:"Free text by which it can be found."`
	Endowment
}

// A Want is a number of instances, all of one pool.
type Want struct {
	Pool     string   `json:"pool" doc:"Such as ci/linux, or eng:ci/linux for another tenant's."`
	Count    int      `json:"count,omitempty" doc:"Default: 1."`
	Fallback []string `json:"fallback,omitempty" doc:"Pools to try in order, if those before are full, failing or without room."`
}

// Choices returns the pool and its fallbacks.
func (w Want) Choices() []string { return append([]string{w.Pool}, w.Fallback...) }

// An Endowment is what a lease's instances are given before it is answered. It goes to their nodes, and no server stores it.
type Endowment struct {
	Env   map[string]string `json:"env,omitempty" doc:"Variables for every command that is run in them."`
	Files map[string]File   `json:"files,omitempty" doc:"By absolute path. Default mode: 0600."`
}

// IsEmpty reports whether there is nothing to give.
func (e Endowment) IsEmpty() bool { return len(e.Env)+len(e.Files) == 0 }

// WithDefaults returns the request with its defaults filled in, but for the TTL, which depends on the pools.
func (r LeaseRequest) WithDefaults() LeaseRequest {
	r.Pools = mapped(r.Pools, func(w Want) Want {
		w.Count, w.Fallback = cmp.Or(w.Count, 1), orNil(w.Fallback)
		return w
	})
	r.Priority, r.Labels, r.Files = cmp.Or(r.Priority, new(DefaultPriority)), nilIfEmpty(r.Labels), maps.Clone(r.Files)
	for path, file := range r.Files {
		file.Mode = cmp.Or(file.Mode, "0600")
		r.Files[path] = file
	}
	return r
}

// Validate returns every fault in a request that has its defaults.
func (r LeaseRequest) Validate() []FieldError {
	var errs []FieldError
	f, total := field{errs: &errs}, 0
	if len(r.Pools) == 0 || len(r.Pools) > maxWants {
		f.at("pools").fail("name 1 to %d pools, like ci/linux", maxWants)
		return errs
	}
	for i, want := range r.Pools {
		if total += min(want.Count, MaxLeased+1); want.Count < 1 {
			f.at("pools").item(i).at("count").fail("%d is too few; use at least 1", want.Count)
		}
		if len(want.Fallback) > maxWants {
			f.at("pools").item(i).at("fallback").fail("%d pools is over the limit of %d", len(want.Fallback), maxWants)
		}
	}
	if total > MaxLeased {
		f.at("pools").fail("the count is over the max of %d instances for one lease", MaxLeased)
	}
	if r.TTL != 0 && r.TTL < MinTTL {
		f.at("ttl").fail("%s is too short; use at least %s", r.TTL, MinTTL)
	}
	if r.MayHold != 0 && r.MayHold < MinTTL {
		f.at("may_hold").fail("a hold of %s is too short; use at least %s", r.MayHold, MinTTL)
	}
	Placement{Priority: r.Priority}.validate(f, "", "", nil)
	if len(r.Labels) > maxConstraints {
		f.at("labels").fail("%d labels is over the limit of %d", len(r.Labels), maxConstraints)
		return errs
	}
	for _, name := range slices.Sorted(maps.Keys(r.Labels)) {
		if name == "" || strings.Contains(name, "=") || max(len(name), len(r.Labels[name])) > maxLeaseText {
			f.at("labels").fail("%.80q will not do; a name has no = in it, and a name or a value at most %d bytes", name, maxLeaseText)
		}
	}
	given := Template{Env: r.Env, Files: r.Files}
	if size := given.contentSize(); size > MaxEndowment {
		f.fail("the files and variables come to %s, over the limit of 4 MiB; copy large files in afterwards", size.Rounded())
		return errs
	}
	given.validateContent(f)
	for _, use := range given.SecretUses() {
		f.at(use.Key, use.At).fail("a lease brings its own content; give the secret to the pool")
	}
	return errs
}

// LeaseState is the stage of a lease's life.
type LeaseState string

// The states of a lease. One that gives up waiting leaves no record.
const (
	LeaseWaiting  LeaseState = "waiting"
	LeaseActive   LeaseState = "active"
	LeaseHeld     LeaseState = "held"
	LeaseReleased LeaseState = "released"
	LeaseExpired  LeaseState = "expired"
	LeaseFailed   LeaseState = "failed"
)

// InForce reports whether the lease has its instances.
func (s LeaseState) InForce() bool { return s == LeaseActive || s == LeaseHeld }

// Ended reports whether the lease has had its instances, and they are destroyed.
func (s LeaseState) Ended() bool { return s == LeaseReleased || s == LeaseExpired || s == LeaseFailed }

// A Lease is an exclusive claim on pool instances, for a time.
type Lease struct {
	ID        string            `json:"id"`
	Tenant    string            `json:"tenant" doc:"The one that holds it, and is charged."`
	By        string            `json:"by,omitempty" doc:"Who has taken it. A leaser reaches only its own."`
	State     LeaseState        `json:"state" enum:"waiting,active,held,released,expired,failed"`
	Reason    string            `json:"reason" doc:"Why it waits, is held, or has failed."`
	Place     int               `json:"place,omitempty" doc:"Its place among those that wait for the same pool, from 1."`
	Pools     []Want            `json:"pools"`
	Instances []Leased          `json:"instances,omitempty" doc:"In the order of pools."`
	Priority  int               `json:"priority"`
	TTL       Duration          `json:"ttl"`
	Attended  bool              `json:"attended,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Created   time.Time         `json:"created"`
	Granted   time.Time         `json:"granted,omitzero"`
	Expires   time.Time         `json:"expires,omitzero"`
	Ended     time.Time         `json:"ended,omitzero"`
}

// Leased is one of a lease's instances.
type Leased struct {
	ID      string `json:"id"`
	Name    string `json:"name" doc:"Such as ci/linux-7."`
	Pool    string `json:"pool"`
	Node    string `json:"node"`
	Address string `json:"address"`
}

// Standing says where a lease that waits is in the queue, and why it waits.
func (l Lease) Standing() string {
	if l.Place > 0 {
		return fmt.Sprintf("number %d in the queue; %s", l.Place, l.Reason)
	}
	return l.Reason
}

// Outcome says in a sentence how a lease that has ended did so, or "".
func (l Lease) Outcome() string {
	switch when := l.Ended.UTC().Format("2006-01-02 15:04:05 MST"); l.State {
	case LeaseReleased:
		return l.ID + " was released at " + when
	case LeaseExpired:
		return l.ID + " expired at " + when
	case LeaseFailed:
		return l.ID + " failed at " + when + ": " + l.Reason
	}
	return ""
}

// A RenewRequest has a lease last from now on.
type RenewRequest struct {
	TTL Duration `json:"ttl,omitempty" doc:"Default: the lease's own."`
}

// A HoldRequest keeps a lease's instances for debugging, even after the client that has leased them is done.
type HoldRequest struct {
	For    Duration `json:"for,omitempty" doc:"Default: 1h."`
	Reason string   `json:"reason,omitempty" maxLength:"1000"`
}
