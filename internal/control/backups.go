package control

import (
	"context"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// ChangeBackup changes the row of the backups, and tells when the timetable begins or ceases to fail.
func (c *Controller) ChangeBackup(ctx context.Context, change func(*state.Backup)) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		was := state.BackupOf(tx.View)
		is := was
		change(&is)
		state.Backups.Put(tx, is)
		switch {
		case is.Failure != "" && was.Failure == "":
			c.event(tx, api.EventBackupFailed, "", "backup", is.Failure)
		case !is.Shelved.Equal(was.Shelved) && was.Failure != "":
			c.event(tx, api.EventBackupRecovered, "", "backup", "works again, and is in "+is.Last.File+" on "+is.Last.Server)
		}
		return nil
	})
}
