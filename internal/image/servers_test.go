//go:build linux

package image

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var listening = regexp.MustCompile(`listening on ([0-9.:]+)`)

// startRegistry runs Debian's docker-registry, and returns its address. Each setting is a REGISTRY_ variable.
func startRegistry(t *testing.T, settings ...string) string {
	t.Helper()
	dir := t.TempDir()
	config := fmt.Sprintf("{version: 0.1, log: {accesslog: {disabled: true}}, http: {addr: '127.0.0.1:0'}, storage: {filesystem: {rootdirectory: %q}}}", dir)
	must(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))
	server := exec.Command("docker-registry", "serve", filepath.Join(dir, "config.yml"))
	server.Env, server.SysProcAttr = settings, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log := sure(server.StderrPipe())
	must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	var said bytes.Buffer
	for lines := bufio.NewScanner(io.TeeReader(log, &said)); lines.Scan(); {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return match[1]
		}
	}
	t.Fatalf("the registry did not start:\n%s", &said)
	return ""
}

// push returns the name that it is given.
func push(t *testing.T, imageName string, image remote.Taggable, options ...remote.Option) string {
	t.Helper()
	must(t, remote.Push(sure(name.ParseReference(imageName)), image, options...))
	return imageName
}

func trusting(server *httptest.Server) remote.Option {
	config := server.Client().Transport.(*http.Transport).TLSClientConfig
	return remote.WithTransport(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: config.RootCAs}})
}

// startProxy lets alter see and change each answer of a registry to a GET, and returns its own address.
func startProxy(t *testing.T, registry string, alter func(answer *http.Response, body []byte) []byte) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry})
	proxy.FlushInterval = -1
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusGone) }
	proxy.ModifyResponse = func(answer *http.Response) error {
		if answer.Request.Method != http.MethodGet {
			return nil
		}
		defer answer.Body.Close()
		body, err := io.ReadAll(answer.Body)
		altered := alter(answer, body)
		// A shorter body keeps its old length, as when a connection breaks.
		answer.Header.Set("Content-Length", strconv.Itoa(max(len(body), len(altered))))
		answer.Body = io.NopCloser(bytes.NewReader(altered))
		return err
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
