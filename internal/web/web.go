// Package web serves the dashboard's files. What they show comes from the public API.
package web

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/hostler/hostler/api"
)

const assetsPath = api.DashboardPath + "assets/"

// policy lets nothing run or load but the dashboard's own files. The nonce is for the styles that the terminal makes.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-NONCE'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var mediaTypes = map[string]string{
	".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml", ".txt": "text/plain; charset=utf-8",
}

// assets are made when they are first asked for, so a cluster that nobody looks at does not pay for them.
var assets = sync.OnceValues(bundle)

// Handles reports whether a request is for the dashboard.
func Handles(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && (r.URL.Path == "/" || strings.HasPrefix(r.URL.Path+"/", api.DashboardPath))
}

// Serve answers with an asset, or else with the one page, which reads its own address.
func Serve(w http.ResponseWriter, r *http.Request) {
	nonce, header := rand.Text(), w.Header()
	header.Set("Content-Security-Policy", strings.Replace(policy, "NONCE", nonce, 1))
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-cache")
	switch name, isAsset := strings.CutPrefix(r.URL.Path, assetsPath); {
	case isAsset:
		serveAsset(w, r, name)
	case !strings.HasPrefix(r.URL.Path, api.DashboardPath):
		http.Redirect(w, r, api.DashboardPath, http.StatusFound)
	default:
		page, _ := sources.ReadFile("app/index.html")
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(bytes.Replace(page, []byte("NONCE"), []byte(nonce), 1))
	}
}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	all, err := assets()
	if err != nil {
		http.Error(w, "the dashboard does not compile: "+err.Error(), http.StatusInternalServerError)
		return
	}
	file, exists := all[name]
	if !exists {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", mediaTypes[path.Ext(name)])
	header.Set("Vary", "Accept-Encoding")
	header.Set("ETag", file.tag)
	switch {
	case r.Header.Get("If-None-Match") == file.tag:
		w.WriteHeader(http.StatusNotModified)
	case strings.Contains(r.Header.Get("Accept-Encoding"), "gzip"):
		header.Set("Content-Encoding", "gzip")
		_, _ = w.Write(file.zipped)
	default:
		if plain, err := gzip.NewReader(bytes.NewReader(file.zipped)); err == nil {
			_, _ = io.Copy(w, plain)
		}
	}
}
