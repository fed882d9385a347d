package api

import (
	"cmp"
	"fmt"
	"path"
	"time"
)

// Limits and defaults of a BackupTimetable.
const (
	DefaultKeptBackups  = 24
	MaxKeptBackups      = 10_000
	MaxBackupRecipients = 16
)

// BackupInfo describes a backup file.
type BackupInfo struct {
	Format  int       `json:"format"`
	Taken   time.Time `json:"taken"`
	Server  string    `json:"server"`
	Version string    `json:"version"`
	// Authority is the fingerprint of the cluster's, and Servers holds each server's HOST:PORT.
	Authority  string   `json:"authority"`
	Servers    []string `json:"servers"`
	Nodes      int      `json:"nodes"`
	Blueprints int      `json:"blueprints"`
	Instances  int      `json:"instances"`
	Volumes    int      `json:"volumes"`
	// Omits says what the file does not hold.
	Omits     string `json:"omits"`
	Encrypted bool   `json:"encrypted"`
}

// A BackupTimetable has the leader write backups to its own disk.
type BackupTimetable struct {
	Schedule   string   `json:"schedule" doc:"A cron expression."`
	Timezone   string   `json:"timezone,omitempty" doc:"Default: UTC."`
	Dir        string   `json:"dir" doc:"An absolute path on whichever server leads."`
	Keep       int      `json:"keep,omitempty" doc:"How many files stay in the directory. Default: 24."`
	Recipients []string `json:"recipients,omitempty" doc:"Public keys of age. Without one, the files are not encrypted."`
}

// WithDefaults fills in what is left out.
func (t BackupTimetable) WithDefaults() BackupTimetable {
	t.Timezone, t.Keep = cmp.Or(t.Timezone, "UTC"), cmp.Or(t.Keep, DefaultKeptBackups)
	return t
}

// Check refuses a timetable, with its defaults filled in, that could not be kept.
func (t BackupTimetable) Check() error {
	const longestPath = 4096
	_, err := parseWindow(t.Schedule)
	_, zoneErr := loadZone(t.Timezone)
	switch {
	case !path.IsAbs(t.Dir) || len(t.Dir) > longestPath:
		return fmt.Errorf("%.80q is not an absolute path; name a directory of the servers, like /var/backups/hostler", t.Dir)
	case t.Keep < 1 || t.Keep > MaxKeptBackups:
		return fmt.Errorf("cannot keep %d backups; give a number from 1 to %d", t.Keep, MaxKeptBackups)
	case len(t.Recipients) > MaxBackupRecipients:
		return fmt.Errorf("%d recipients is over the limit of %d", len(t.Recipients), MaxBackupRecipients)
	}
	return cmp.Or(err, zoneErr)
}

// Next returns the first of its times after another.
func (t BackupTimetable) Next(after time.Time) time.Time {
	return nextOf(t.Schedule, t.Timezone, after)
}

// A TakenBackup is one that the leader has made.
type TakenBackup struct {
	Time   time.Time `json:"time"`
	Server string    `json:"server"`
	File   string    `json:"file,omitempty" doc:"Its path on that server. Absent if it went to a client."`
}

// BackupStatus says how well the cluster is backed up.
type BackupStatus struct {
	Timetable *BackupTimetable `json:"timetable,omitempty"`
	Last      TakenBackup      `json:"last,omitzero"`
	Next      time.Time        `json:"next,omitzero"`
	Problem   string           `json:"problem,omitempty" doc:"Why the latest backup is older than it should be."`
}

// A Restore is the cluster's latest, from a backup or from a surviving server.
type Restore struct {
	Source   string    `json:"source" doc:"Where the state came from."`
	Time     time.Time `json:"time"`
	Finished bool      `json:"finished"`
	Awaited  []string  `json:"awaited" doc:"Nodes that have not reported. Nothing new is placed while there are any."`
	Ahead    []string  `json:"ahead" doc:"Instances that run on as they were found, because their blueprints do not ask for them so."`
	// Findings holds where the nodes differed from the state.
	Findings []Finding `json:"findings"`
}

// A Finding is one way in which a node differed from the state that was restored.
type Finding struct {
	Kind    FindingKind    `json:"kind" enum:"node,tenant,instance,volume,image"`
	ID      string         `json:"id"`
	Tenant  string         `json:"tenant,omitempty"`
	Name    string         `json:"name,omitempty"`
	Node    string         `json:"node"`
	Outcome FindingOutcome `json:"outcome" enum:"adopted,ahead,unused,stopped,missing"`
	Detail  string         `json:"detail"`
}

// FindingKind is what a Finding is about.
type FindingKind string

// The kinds.
const (
	FoundNode     FindingKind = "node"
	FoundTenant   FindingKind = "tenant"
	FoundInstance FindingKind = "instance"
	FoundVolume   FindingKind = "volume"
	FoundImage    FindingKind = "image"
)

// FindingOutcome is what has been done about a Finding.
type FindingOutcome string

// The outcomes. What is unused is kept on its node.
const (
	OutcomeAdopted FindingOutcome = "adopted"
	OutcomeAhead   FindingOutcome = "ahead"
	OutcomeUnused  FindingOutcome = "unused"
	OutcomeStopped FindingOutcome = "stopped"
	OutcomeMissing FindingOutcome = "missing"
)

// A VolumeAdoption names a copy that a node has and the cluster does not know.
type VolumeAdoption struct {
	ID string `json:"id" minLength:"1" maxLength:"64"`
}
