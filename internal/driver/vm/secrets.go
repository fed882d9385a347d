//go:build linux

package vm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/namespace"
)

// shelterPlan keeps the secrets in a VM's plan off the disk, by mounting a file of its vault where QEMU looks for that drive.
func (h home) shelterPlan(instance driver.Instance, spec driver.Spec) error {
	if !spec.UsesSecrets() && !spec.UsesCredentials() {
		return nil
	}
	if path := spec.SecretOnDisk(); path != "" && !isContained(spec.Image) {
		return fmt.Errorf("the secret file %s would be written to the VM's disk; put it under /run", path)
	}
	inMemory := filepath.Join(instance.Private(), planFile)
	if err := errors.Join(namespace.Unmount(h.path(planFile)), os.WriteFile(h.path(planFile), nil, 0o600), os.WriteFile(inMemory, nil, 0o600)); err != nil {
		return err
	}
	return os.NewSyscallError("mount the VM's plan", unix.Mount(inMemory, h.path(planFile), "", unix.MS_BIND, ""))
}
