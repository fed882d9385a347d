package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

// Backup returns a backup file, which is not encrypted and is worth root on every node.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return c.send(ctx, request{method: http.MethodPost, path: "/v1/backups"})
}

// BackupStatus returns the timetable and the latest backup.
func (c *Client) BackupStatus(ctx context.Context) (api.BackupStatus, error) {
	return call[api.BackupStatus](ctx, c, get("/v1/backups", nil))
}

// SetBackupTimetable has a first backup written, and keeps the timetable if that works.
func (c *Client) SetBackupTimetable(ctx context.Context, timetable api.BackupTimetable) (api.BackupStatus, error) {
	return call[api.BackupStatus](ctx, c, withJSON(request{method: http.MethodPut, path: "/v1/backups/timetable"}, timetable))
}

// RemoveBackupTimetable ends the timetable. Its files stay.
func (c *Client) RemoveBackupTimetable(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/backups/timetable"})
}

// Restore returns the latest restore, with what was found on the nodes.
func (c *Client) Restore(ctx context.Context) (api.Restore, error) {
	return call[api.Restore](ctx, c, get("/v1/restore", nil))
}

// ResumeRestore ends the wait for the nodes that have not reported.
func (c *Client) ResumeRestore(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodPost, path: "/v1/restore/resume"})
}

// FinishRestore makes the cluster's state the last word again. Only with force does it give up the instances that are ahead of that.
func (c *Client) FinishRestore(ctx context.Context, force bool) error {
	return c.do(ctx, request{method: http.MethodPost, path: "/v1/restore/finish", query: url.Values{"force": {strconv.FormatBool(force)}}})
}

// AdoptVolume makes a copy that a node has, and that the cluster does not know, the data of a volume such as shop/pgdata.
func (c *Client) AdoptVolume(ctx context.Context, name, id string) (api.Volume, error) {
	return call[api.Volume](ctx, c, withJSON(request{method: http.MethodPost, path: volumePath(name) + "/adopt"}, api.VolumeAdoption{ID: id}))
}
