//go:build linux

package fakenode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/volume"
)

// errLacking answers all that needs real programs, files or packets.
var errLacking = fmt.Errorf("%w on a made-up node", errors.ErrUnsupported)

func lacking[T any]() (none T, err error) { return none, errLacking }

func (keeper) StartStandby(context.Context, string, []string, string) error      { return errLacking }
func (keeper) Feed(context.Context, supervisor.Instance, supervisor.Input) error { return errLacking }

// A made-up supervisor is always of its agent's release, and never freezes.
func (keeper) Upgrade(context.Context, string) *supervisor.Holdout { return nil }
func (keeper) Guard(context.Context, string, *slog.Logger)         {}

func (keeper) AwaitOutput(context.Context, supervisor.Instance, int64, int64) (supervisor.Process, error) {
	return lacking[supervisor.Process]()
}

func (host) Dial(context.Context, network.Attachment, uint16) (net.Conn, error) {
	return nil, errLacking
}
func (host) Probe() (map[string]link.Echo, error) { return nil, errLacking }

func (volumes) Seed(string, volume.Seed) error                       { return errLacking }
func (volumes) Pin(string, string, string, int, int) (string, error) { return "", errLacking }
func (volumes) PinHost(string, string) (string, bool, error)         { return "", false, errLacking }

func (images) Unchanged(context.Context, string, link.Origin) (bool, error) { return false, errLacking }
func (images) Copy(context.Context, link.Image) error                       { return errLacking }
func (images) ExportArchive(string, string) (image.Export, error)           { return nil, errLacking }
func (images) ExportDisk(string, string) (image.Export, error)              { return nil, errLacking }

func (images) OpenBlob(context.Context, link.Image, string, int64) (io.ReadCloser, error) {
	return nil, errLacking
}

func (images) Import(context.Context, io.Reader, string) (link.ResolvedImage, error) {
	return lacking[link.ResolvedImage]()
}

func (images) Download(context.Context, string, image.Progress) (link.ResolvedImage, error) {
	return lacking[link.ResolvedImage]()
}

func (images) Snapshot(context.Context, string, func(string) ([]image.Drive, error)) (link.ResolvedImage, error) {
	return lacking[link.ResolvedImage]()
}

func (runner) Files(driver.Instance, int) (driver.Files, error) { return lacking[driver.Files]() }

func (runner) Exec(driver.Instance, int, api.SessionStart, driver.Mode) (driver.Command, error) {
	return lacking[driver.Command]()
}

func (hypervisor) Dial(context.Context, driver.Instance, uint16) (net.Conn, error) {
	return nil, errLacking
}
func (hypervisor) Open(context.Context, driver.Instance, string) (net.Conn, error) {
	return nil, errLacking
}
func (hypervisor) Cast(context.Context, driver.Instance, string) error { return errLacking }

func (hypervisor) Snapshot(context.Context, driver.Instance, bool, string) ([]image.Drive, error) {
	return nil, errLacking
}

// The agent finds out at run time that a driver is one of VMs.
var _ driver.Machine = hypervisor{}
