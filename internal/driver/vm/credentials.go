//go:build linux

package vm

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/hostler/hostler/internal/driver"
)

// Refresh implements driver.Driver.
func (d *Driver) Refresh(ctx context.Context, instance driver.Instance, files driver.Credentials) error {
	guest, err := d.agentOf(instance)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	encoded, _ := json.Marshal(files)
	return guest.call(ctx, "/credentials", bytes.NewReader(encoded), nil)
}
