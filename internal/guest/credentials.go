//go:build linux

package guest

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/namespace"
)

// credentialDir is in the agent's own root, which for a container's image is not the program's.
const credentialDir = driver.CredentialDir(api.CredentialsDir)

// mountCredentials puts those of the plan in place.
func (a *agent) mountCredentials() error {
	if a.plan.Credentials == nil {
		return nil
	}
	if err := errors.Join(credentialDir.Mount(a.plan.Credentials), a.giveCredentials()); err != nil || !a.contained {
		return err
	}
	var target string
	// The image's links are followed inside the image.
	if err := namespace.InRoot(newRoot, func() (err error) {
		if err = os.MkdirAll(api.CredentialsDir, 0o755); err == nil {
			target, err = filepath.EvalSymlinks(api.CredentialsDir)
		}
		return err
	}); err != nil {
		return err
	}
	return mount(api.CredentialsDir, newRoot+target, "", unix.MS_BIND, "")
}

// giveCredentials is repeated, because cloud-init may have yet to make the user. They are root's until then.
func (a *agent) giveCredentials() error {
	plan, root := a.currentPlan(), driver.Root("/")
	if plan.Credentials == nil {
		return nil
	}
	if a.contained {
		root = newRoot
	}
	user, _ := root.User(plan.User)
	return credentialDir.Give(user)
}

// giveCredentialsLate waits until cloud-init has made its users.
func (a *agent) giveCredentialsLate() {
	if a.plan.Credentials != nil {
		awaitCloudInit()
		_ = a.giveCredentials() // the next refresh tries again, and tells the node
	}
}

func (a *agent) refreshCredentials(_ http.ResponseWriter, r *http.Request) error {
	var files driver.Credentials
	if err := json.NewDecoder(r.Body).Decode(&files); err != nil {
		return err
	}
	return errors.Join(credentialDir.Replace(files), a.giveCredentials())
}
