package client_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hostler/hostler/client"
)

func TestChangesToTheConfigurationAtOnceAreAllKept(t *testing.T) {
	path, errs := filepath.Join(t.TempDir(), "new", "config.json"), make([]error, 8)
	var writers sync.WaitGroup
	for i := range errs {
		writers.Go(func() {
			errs[i] = client.UpdateConfigFile(path, func(file *client.ConfigFile) error {
				file.Contexts[fmt.Sprint("c", i)] = client.Config{Address: "a", CA: "c"}
				return nil
			})
		})
	}
	writers.Wait()
	file, err := client.ReadConfigFile(path)
	if err = errors.Join(append(errs, err)...); err != nil || len(file.Contexts) != len(errs) {
		t.Fatalf("the file has %v: %v", file.Names(), err)
	}
}

func TestAnUpdateKeepsThePlainFormAndALink(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "admin.json"), filepath.Join(dir, "link.json")
	if err := errors.Join(os.WriteFile(target, []byte(`{"address": "a", "ca": "old", "token": "t"}`), 0o600), os.Symlink(target, link)); err != nil {
		t.Fatal(err)
	}
	config, err := client.ReadConfig(link)
	err = errors.Join(err, config.Update(func(c *client.Config) { c.CA = "new" }))
	content, _ := os.ReadFile(target)
	if got := strings.Join(strings.Fields(string(content)), ""); err != nil || got != `{"address":"a","ca":"new","token":"t"}` {
		t.Fatalf("the file has %s: %v", got, err)
	}
}

func TestADamagedConfigurationIsNotOverwritten(t *testing.T) {
	for _, content := range []string{`{"contexts": {"a": {"address": "a", "ca": "c", "tok`, `{"contexts": {"a": {}}}`, `[]`, `{"other": "program"}`} {
		path := filepath.Join(t.TempDir(), "config.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := client.UpdateConfigFile(path, func(*client.ConfigFile) error { return nil })
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), path) || string(after) != content {
			t.Errorf("%s has become %s: %v", content, after, err)
		}
	}
}
