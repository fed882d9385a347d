package server

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/backup"
	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

const (
	// backupRetry is the pause after a failure, and backupSlack how late one may be before that is a problem.
	backupRetry = time.Minute
	backupSlack = 5 * time.Minute
)

func (l *Leader) addBackupRoutes() {
	stream(l, sending(rawType, "The file. It is not encrypted, and is worth root on every node.", route("POST /v1/backups", "take-backup", "Download a backup of the state and the keys")), l.sendBackup)
	answer(l, route("GET /v1/backups", "get-backups", "Get the timetable of backups, and the latest one"),
		func(context.Context, *struct{}) (api.BackupStatus, error) { return l.backupStatus(), nil })
	answer(l, route("PUT /v1/backups/timetable", "set-backup-timetable", "Set the timetable of backups, and write the first at once"), l.setBackupTimetable)
	perform(l, route("DELETE /v1/backups/timetable", "remove-backup-timetable", "End the timetable of backups, and keep their files"), func(ctx context.Context, _ *struct{}) error {
		l.shelving.Lock()
		defer l.shelving.Unlock()
		if l.backupStatus().Timetable == nil {
			return api.Problemf(http.StatusNotFound, "there is no timetable of backups; `hostler backup timetable set` makes one")
		}
		return l.Control.ChangeBackup(ctx, func(b *state.Backup) { b.Timetable, b.Failure = nil, "" })
	})
}

// takeBackup returns the state as of one commit, with the keys that it needs.
func (l *Leader) takeBackup(ctx context.Context) (data []byte, taken time.Time, err error) {
	if err := l.Term.Confirm(ctx); err != nil { // a deposed leader's tables may lack what has been acknowledged
		return nil, taken, leaderChanged()
	}
	var file backup.File
	var lacksKey bool
	// A key is held from before a commit names it until after one has retired it, and no commit shows during the look.
	if file.Records, err = l.Store.Dump(func(v *store.View) {
		file.Head = backup.Head{Authority: l.Authority.Secret(), SecretKeys: l.Sealer.Held(), Info: api.BackupInfo{
			Taken: time.Now().UTC(), Server: l.Name, Version: buildinfo.Get().Version, Authority: l.Authority.Fingerprint(), Servers: state.Servers(v),
			Nodes: len(state.Members(v)), Blueprints: state.Blueprints.Len(v), Instances: state.Instances.Len(v), Volumes: state.Volumes.Len(v),
		}}
		rotation := state.RotationOf(v, api.RotateSecrets)
		lacksKey = slices.ContainsFunc(rotation.Keys(), func(key string) bool {
			return !slices.Contains(fingerprintsOf(file.SecretKeys), key) && (key != rotation.New || rotation.Step != api.StepDistribute)
		})
	}); err != nil {
		return nil, taken, err
	}
	if lacksKey {
		return nil, taken, api.Problemf(http.StatusConflict, "a backup would not bring the secrets back: %v", auth.ErrNoKey)
	}
	data, err = file.Encode()
	return data, file.Info.Taken, err
}

func (l *Leader) sendBackup(ctx context.Context, _ *struct{}) (http.HandlerFunc, error) {
	data, taken, err := l.takeBackup(ctx)
	if err == nil {
		err = l.Control.ChangeBackup(ctx, func(b *state.Backup) { b.Last = api.TakenBackup{Time: taken, Server: l.Name} })
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", rawType)
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(data) // the client checks the file
	}, err
}

// shelveBackup writes a file as a timetable says, and then stores that timetable. The caller holds shelving.
func (l *Leader) shelveBackup(ctx context.Context, timetable api.BackupTimetable) error {
	lock, err := backup.LockTo(timetable.Recipients)
	if err != nil {
		return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	data, taken, err := l.takeBackup(ctx)
	if err != nil {
		return err
	}
	keep := timetable.Keep
	if restore, err := read(l, control.FindRestore); err == nil && !restore.Finished { // an earlier backup may turn out to be the better one
		keep = math.MaxInt
	}
	path, err := backup.Shelve(timetable.Dir, taken, data, lock, keep)
	if err != nil {
		return api.Problemf(http.StatusConflict, "%s cannot keep backups in %s: %v; name a directory that every server can write to", l.Name, timetable.Dir, err)
	}
	return l.Control.ChangeBackup(ctx, func(b *state.Backup) {
		*b = state.Backup{Timetable: &timetable, Shelved: taken, Last: api.TakenBackup{Time: taken, Server: l.Name, File: path}}
	})
}

func (l *Leader) setBackupTimetable(ctx context.Context, in *body[api.BackupTimetable]) (api.BackupStatus, error) {
	timetable := in.Body.WithDefaults()
	if err := timetable.Check(); err != nil {
		return api.BackupStatus{}, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	l.shelving.Lock()
	defer l.shelving.Unlock()
	err := l.shelveBackup(ctx, timetable)
	return l.backupStatus(), err
}

// backupDue returns when the timetable's next backup is due, or the zero time. A new authority makes one due at once, since the nodes would not follow an earlier one.
func backupDue(v *store.View) time.Time {
	b := state.BackupOf(v)
	if b.Timetable == nil {
		return time.Time{}
	}
	if rotated := state.RotationOf(v, api.RotateCA).Finished; rotated.After(b.Shelved) {
		return rotated
	}
	return b.Timetable.Next(b.Shelved)
}

// keepBackups keeps the timetable for as long as the term lasts. One backup makes up for all that were missed.
func (l *Leader) keepBackups() {
	changed := wake.NewBell()
	defer l.Store.Watch(func(_ *store.View, changes store.Changes) {
		if state.Backups.Touched(changes) {
			changed.Ring()
		}
		if state.Rotations.Touched(changes) {
			changed.Ring()
		}
	})()
	for failed := (time.Time{}); ; {
		pause := 10 * time.Minute // timers do not follow a clock that is set
		l.shelving.Lock()
		var due time.Time
		var b state.Backup
		l.Store.Read(func(v *store.View) { due, b = backupDue(v), state.BackupOf(v) })
		if wait := max(time.Until(due), time.Until(failed.Add(backupRetry))); !due.IsZero() && wait > 0 {
			pause = min(pause, wait)
		} else if !due.IsZero() {
			if err := l.shelveBackup(l.term, *b.Timetable); err != nil {
				failed, pause = time.Now(), backupRetry
				_ = l.Control.ChangeBackup(l.term, func(b *state.Backup) { b.Failure = err.Error() }) // it fails only when the term ends
			}
		}
		l.shelving.Unlock()
		select {
		case <-l.term.Done():
			return
		case <-changed:
		case <-time.After(pause):
		}
	}
}

func (l *Leader) backupStatus() (status api.BackupStatus) {
	l.Store.Read(func(v *store.View) {
		b := state.BackupOf(v)
		status = api.BackupStatus{Timetable: b.Timetable, Last: b.Last, Next: backupDue(v), Problem: b.Failure}
		switch {
		case status.Problem != "":
		case !status.Next.IsZero() && time.Since(status.Next) > backupSlack:
			status.Problem = "one has been due since " + status.Next.Format(time.RFC3339)
		case !b.Last.Time.IsZero() && state.RotationOf(v, api.RotateCA).Finished.After(b.Last.Time):
			status.Problem = "the latest is from before `hostler rotate ca`, so the nodes would not follow it; take another"
		}
	})
	return status
}

// checkBackups has no finding for a cluster that has never been backed up.
func (l *Leader) checkBackups() []api.Check {
	switch status := l.backupStatus(); {
	case status.Problem != "":
		return []api.Check{{Name: "backup", Status: api.CheckFailed, Detail: status.Problem}}
	case !status.Last.Time.IsZero():
		return []api.Check{{Name: "backup", Status: api.CheckPassed, Detail: fmt.Sprintf("the latest is of %s", status.Last.Time.Format(time.RFC3339))}}
	}
	return nil
}

func exposeBackups(out exposition, status api.BackupStatus) {
	if !status.Last.Time.IsZero() {
		out.put("backup_last_timestamp_seconds", "When the latest backup was taken.", float64(status.Last.Time.Unix()))
		out.put("backup_failing", "Whether the timetable fails or is late, or the latest backup is of no use.", flag(status.Problem != ""))
	}
}
