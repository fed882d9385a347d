package backup

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
)

// shelved matches the names that Shelve gives, and those of its writes that were cut short. They sort by age.
var shelved = regexp.MustCompile(`^hostler-\d{8}T\d{6}Z\.backup(\.age)?(\.new)?$`)

// Shelve writes a file into a directory, and only then deletes the oldest of those that it has written there, until keep are left.
func Shelve(dir string, taken time.Time, plain []byte, lock Lock, keep int) (path string, err error) {
	name := taken.UTC().Format("hostler-20060102T150405Z.backup")
	if lock.Encrypts() {
		name += ".age"
	}
	data, err := lock.Close(plain)
	if path = filepath.Join(dir, name); err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		err = atomicfile.Write(path, data, atomicfile.SurvivePowerCut)
	}
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range slices.Backward(entries) {
		if entry.Name() == name || !shelved.MatchString(entry.Name()) { // a clock that was wrong must not cost the new one
			continue
		}
		if keep > 1 && filepath.Ext(entry.Name()) != ".new" {
			keep--
		} else {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return path, err
}
