//go:build linux

package agent

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/session"
)

func (t target) machine() (driver.Machine, error) {
	if machine, is := t.driver().(driver.Machine); is {
		return machine, nil
	}
	return nil, api.Problemf(http.StatusUnprocessableEntity, "%s is not a VM; `hostler vm ls` lists those that are", t.assignment.Name())
}

// open joins a session to a machine's console or its display.
func (t target) open(w http.ResponseWriter, r *http.Request) error {
	machine, err := t.machine()
	if err == nil && t.status.PID == 0 {
		err = t.requireRunning()
	}
	if err != nil {
		return err
	}
	device := r.URL.Query().Get("device")
	// QEMU would leave a second client of the console waiting, with no word of why.
	if device == "console" {
		if !t.worker.viewing.TryLock() {
			return api.Problemf(http.StatusConflict, "someone else is at the console of %s; `hostler logs -f %[1]s` shows what they see", t.assignment.Name())
		}
		defer t.worker.viewing.Unlock()
	}
	conn, err := machine.Open(r.Context(), t.worker.instance, device)
	if err != nil {
		return api.Problemf(http.StatusConflict, "%s: %v", t.assignment.Name(), err)
	}
	defer conn.Close()
	if s, err := session.Accept(w, r); err == nil {
		s.Carry(conn)
	}
	return nil
}

func (t target) snapshot(w http.ResponseWriter, r *http.Request) error {
	machine, err := t.machine()
	if err != nil {
		return err
	}
	if resting := t.status.State == api.StateStopped || t.status.State.Finished(); !resting && t.status.PID == 0 {
		return api.Problemf(http.StatusConflict, "%s is %s; try again when it runs, or after `hostler vm stop`", t.assignment.Name(), t.status.State)
	}
	made, err := t.worker.snapshot(r.Context(), machine, t.status.PID != 0)
	if err != nil {
		return api.Problemf(http.StatusConflict, "%s: %v", t.assignment.Name(), err)
	}
	return answerJSON(w, made)
}

func (w *worker) snapshot(ctx context.Context, machine driver.Machine, running bool) (link.ResolvedImage, error) {
	made, err := w.agent.images.Snapshot(ctx, w.template.Load().Image.Digest, func(dir string) ([]image.Drive, error) {
		return machine.Snapshot(ctx, w.instance, running, dir)
	})
	if err != nil {
		return made, w.nameFullDisk(err)
	}
	w.agent.takeStock()
	return made, nil
}

// yield makes an image of a machine that has run to success, once. If that fails, so has the machine.
func (w *worker) yield(ctx context.Context) {
	if w.record.Yield.Digest != "" {
		return
	}
	w.report(link.Status{State: api.StateRunning, Reason: "its disks are being made an image"})
	made, err := w.snapshot(ctx, w.machine(), false)
	if w.record.Yield = made; err != nil && ctx.Err() == nil {
		w.record.Unstarted = "its disks cannot be made an image: " + err.Error()
	}
	w.holdImages()
	_ = w.save() // without it, a later agent makes another
}
