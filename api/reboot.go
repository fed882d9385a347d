package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a server need not have the zones installed

	"github.com/robfig/cron/v3"
)

// Values that apply where a RebootSpec is silent.
const (
	DefaultRebootLength = Duration(time.Hour)
	DefaultRebootAtOnce = 1
)

const (
	maxRebootWindows = 256
	minRebootLength  = Duration(time.Minute)
	maxRebootLength  = Duration(7 * 24 * time.Hour)
	maxRebootAtOnce  = 1000
)

// A RebootSpec says when and how a partition's nodes reboot. Each node is given one of the windows.
type RebootSpec struct {
	Windows  []string `json:"windows,omitempty" doc:"When each opens, as cron expressions like 0 3 * * sun."`
	Length   Duration `json:"length,omitempty" doc:"How long a window stays open. Default: 1h."`
	Timezone string   `json:"timezone,omitempty" doc:"Such as Europe/Berlin. Default: UTC."`
	Command  []string `json:"command,omitempty" doc:"Run as root on the drained node. Default: systemctl reboot."`
	AtOnce   int      `json:"at_once,omitempty" doc:"How many nodes may have their turn at a time. Default: 1."`
}

// WithDefaults returns the spec with its defaults filled in.
func (s RebootSpec) WithDefaults() RebootSpec {
	return s.over(RebootSpec{Length: DefaultRebootLength, Timezone: "UTC", Command: []string{"systemctl", "reboot"}, AtOnce: DefaultRebootAtOnce})
}

// over takes what the spec leaves out from another.
func (s RebootSpec) over(other RebootSpec) RebootSpec {
	if len(s.Windows) == 0 {
		s.Windows = other.Windows
	}
	if len(s.Command) == 0 {
		s.Command = other.Command
	}
	s.Length, s.Timezone, s.AtOnce = cmp.Or(s.Length, other.Length), cmp.Or(s.Timezone, other.Timezone), cmp.Or(s.AtOnce, other.AtOnce)
	return s
}

// Opening returns when a window first opens after a time, or the zero time if it never does.
func (s RebootSpec) Opening(window string, after time.Time) time.Time {
	return nextOf(window, s.Timezone, after)
}

func parseWindow(window string) (cron.Schedule, error) {
	const advice = `write minute, hour, day, month and weekday, like "0 3 * * sun"`
	switch window = strings.TrimSpace(window); {
	case strings.Contains(window, "TZ="):
		return nil, fmt.Errorf(`%.80q names a time zone; give that in "timezone"`, window)
	case strings.HasPrefix(window, "@every"):
		return nil, fmt.Errorf("%.80q names no time of day; %s", window, advice)
	case len(window) > 256:
		return nil, fmt.Errorf("%.80q is too long; %s", window, advice)
	}
	times, err := cron.ParseStandard(window)
	if err != nil {
		return nil, fmt.Errorf("%.80q is not a cron expression (%w); %s", window, err, advice)
	}
	// Any five years that hold a leap day will do.
	if times.Next(time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("%.80q never comes; check its day and month", window)
	}
	return times, nil
}

func loadZone(name string) (*time.Location, error) {
	// Local would change with the server that leads.
	if zone, err := time.LoadLocation(name); err == nil && name != "Local" {
		return zone, nil
	}
	return nil, fmt.Errorf("%.80q is not a time zone; write it like Europe/Berlin or UTC", name)
}

func (s RebootSpec) validate(f field) {
	if count := len(s.Windows); count == 0 {
		f.at("windows").fail(`there is no window; give one or more, like "0 3 * * sun"`)
	} else if count > maxRebootWindows {
		f.at("windows").fail("%d windows is over the limit of %d", count, maxRebootWindows)
		return
	}
	for i, window := range s.Windows {
		_, err := parseWindow(window)
		if f.at("windows").item(i).check(err); err == nil && slices.Contains(s.Windows[:i], window) {
			f.at("windows").item(i).fail("%.80q is given twice; remove one", window)
		}
	}
	if s.Length != 0 && (s.Length < minRebootLength || s.Length > maxRebootLength) {
		f.at("length").fail("%s is out of range; use %s to %s", s.Length, minRebootLength, maxRebootLength)
	}
	_, err := loadZone(s.Timezone)
	f.at("timezone").check(err)
	if f.at("command").arguments(s.Command); len(s.Command) > 0 && s.Command[0] == "" {
		f.at("command").fail("the program's name is empty; write it like [systemctl, reboot]")
	}
	if s.AtOnce < 0 || s.AtOnce > maxRebootAtOnce {
		f.at("at_once").fail("%d is out of range; use 1 to %d", s.AtOnce, maxRebootAtOnce)
	}
}

// A PartitionChange replaces the settings of a partition that it has.
type PartitionChange struct {
	Reboot   *RebootSpec `json:"reboot,omitempty" doc:"What it leaves out stays."`
	NoReboot bool        `json:"no_reboot,omitempty" doc:"Forget the reboot settings first."`
}

// Applied returns the settings after the change.
func (c PartitionChange) Applied(s PartitionSpec) PartitionSpec {
	if c.NoReboot {
		s.Reboot = nil
	}
	if c.Reboot != nil {
		s.Reboot = new(c.Reboot.over(*cmp.Or(s.Reboot, &RebootSpec{})))
	}
	return s
}

// A NodeReboot is a node's next reboot, or the one that is under way.
type NodeReboot struct {
	Window  string      `json:"window"`
	At      time.Time   `json:"at" doc:"When the window opens."`
	Phase   RebootPhase `json:"phase" enum:"planned,waiting,draining,rebooting,overdue"`
	Waiting string      `json:"waiting,omitempty" doc:"Why it does not go on, though the window is open."`
}

// RebootPhase says how far a reboot has come.
type RebootPhase string

// The phases. A node is waiting while its window is open and its turn has not come, and overdue if it has not come back.
const (
	RebootPlanned   RebootPhase = "planned"
	RebootWaiting   RebootPhase = "waiting"
	RebootDraining  RebootPhase = "draining"
	RebootRebooting RebootPhase = "rebooting"
	RebootOverdue   RebootPhase = "overdue"
)
