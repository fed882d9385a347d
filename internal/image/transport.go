//go:build linux

package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/types"
)

var errSchema1 = errors.New("its manifest has Docker's obsolete schema 1, which cannot be verified; push it again with a current tool")

// stallTimeout ends a download that has stopped, however long it may take in all.
const stallTimeout = time.Minute

// A hostTransport gives each registry host the certificates that Docker's certs.d layout holds for it.
type hostTransport struct {
	caDirs []string

	mu    sync.Mutex
	hosts map[string]*knownHost
}

type knownHost struct {
	*http.Transport
	// files identifies the certificates that it was made from, so that new ones take effect without a restart.
	files string
}

func newTransport(caDirs []string) *hostTransport {
	return &hostTransport{caDirs: caDirs, hosts: map[string]*knownHost{}}
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// RoundTrip implements http.RoundTripper.
func (t *hostTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// The library falls back to plain HTTP on private addresses, where a tag's digest could then be forged.
	// A redirect is exempt: it leads to a blob, which is verified.
	if request.URL.Scheme == "http" && !isLoopback(request.URL.Host) && request.Response == nil {
		return nil, errors.New("plain HTTP is used only for a registry on loopback")
	}
	transport, err := t.transportFor(request)
	if err != nil {
		return nil, setupError{err}
	}
	response, err := transport.RoundTrip(request)
	// The library takes the registry's word for the digest of whatever claims this type.
	if err == nil && response.Header.Get("Content-Type") == string(types.DockerManifestSchema1Signed) {
		_ = response.Body.Close()
		return nil, errSchema1
	}
	if err == nil && request.Method == http.MethodGet && response.StatusCode == http.StatusOK &&
		response.ContentLength > 0 && response.Header.Get("Accept-Ranges") == "bytes" {
		response.Body = resuming(transport, request, response)
	}
	return response, err
}

// resuming continues a broken body with Range requests. It sits below the library, which sees and verifies one whole blob.
func resuming(transport http.RoundTripper, request *http.Request, first *http.Response) io.ReadCloser {
	body := &resumer{ctx: request.Context(), size: first.ContentLength, open: func(ctx context.Context, offset int64) (io.ReadCloser, error) {
		again := request.Clone(ctx)
		again.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		response, err := transport.RoundTrip(again)
		if err != nil {
			return nil, err
		}
		if response.StatusCode != http.StatusPartialContent {
			_ = response.Body.Close()
			return nil, fmt.Errorf("asked for the rest, the registry answered %s", response.Status)
		}
		return response.Body, nil
	}}
	body.begin().attach(first.Body)
	return body
}

func (t *hostTransport) transportFor(request *http.Request) (*http.Transport, error) {
	// A proxy would dial it unchecked.
	if err := checkFence(request.Context(), request.URL.Hostname()); err != nil {
		return nil, err
	}
	host, key := request.URL.Host, fencedKey(request.Context(), request.URL.Host)
	var paths []string
	var files strings.Builder
	for _, dir := range t.caDirs {
		entries, _ := os.ReadDir(filepath.Join(dir, host))
		for _, entry := range entries {
			path := filepath.Join(dir, host, entry.Name())
			if info, err := os.Stat(path); err == nil {
				paths = append(paths, path)
				fmt.Fprintln(&files, path, info.ModTime())
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.hosts[key]; known != nil && known.files == files.String() {
		return known.Transport, nil
	}
	config, err := tlsFrom(paths)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return dialWatched(ctx, host, network, address)
		},
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: stallTimeout / 2, MaxIdleConnsPerHost: 4,
	}
	t.hosts[key] = &knownHost{transport, files.String()}
	return transport, nil
}

// tlsFrom trusts each .crt beside the system's CAs, and presents each .cert with its .key.
func tlsFrom(paths []string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	for _, path := range paths {
		switch filepath.Ext(path) {
		case ".crt":
			if config.RootCAs == nil {
				if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
					config.RootCAs = x509.NewCertPool()
				}
			}
			if content, _ := os.ReadFile(path); !config.RootCAs.AppendCertsFromPEM(content) {
				return nil, fmt.Errorf("%s holds no PEM certificate", path)
			}
		case ".cert":
			pair, err := tls.LoadX509KeyPair(path, strings.TrimSuffix(path, ".cert")+".key")
			if err != nil {
				return nil, fmt.Errorf("load the client certificate %s: %w", path, err)
			}
			config.Certificates = append(config.Certificates, pair)
		}
	}
	return config, nil
}

func dialWatched(ctx context.Context, host, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 10 * time.Second, ControlContext: fenceFor(host, address)}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn}, nil
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(p)
}
