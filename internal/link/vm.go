package link

import (
	"net/http"
	"net/url"
)

// Power is the state in which a VM is to be kept. The zero value is running.
type Power string

// The states besides running.
const (
	PowerPaused  Power = "paused"
	PowerStopped Power = "stopped"
)

// A Migration moves a VM. It belongs to From until the leader has heard that To has all of it.
type Migration struct {
	ID   string `json:"id"`
	From string `json:"from"`
	To   string `json:"to"`
	Cold bool   `json:"cold,omitempty"`
}

// MigrationQuery ties a tunnel to one migration, so that it is never taken for that of another try.
func MigrationQuery(id string) string { return "?migration=" + url.QueryEscape(id) }

// MigrationOf is the inverse of MigrationQuery. It is "" for a request from an earlier release.
func MigrationOf(r *http.Request) string { return r.URL.Query().Get("migration") }

// A Transit is a node's word on a migration. Only the new node can say that it has arrived, and either that it has failed.
type Transit struct {
	ID      string `json:"id"`
	Arrived bool   `json:"arrived,omitempty"`
	Error   string `json:"error,omitempty"`
}
