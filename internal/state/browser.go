package state

import (
	"time"

	"github.com/hostler/hostler/internal/store"
)

// Browsers holds the links to the dashboard, and the browsers that have opened them.
var (
	Browsers        = store.NewTable[Browser](Schema, "browsers")
	BrowsersByToken = Browsers.Index(func(b *Browser) string { return b.Token })
)

// A Browser acts with the token that has asked for its link, and so ends when that does.
type Browser struct {
	// Hash is that of its own secret, and Token that of the token's.
	Hash    string    `json:"hash"`
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
	// OpenBy is set for as long as it is only a link.
	OpenBy time.Time `json:"open_by,omitzero"`
}

// Key implements store.Row.
func (b Browser) Key() string { return b.Hash }

// Over reports whether it can no longer be used.
func (b Browser) Over() bool {
	return !time.Now().Before(b.Expires) || !b.OpenBy.IsZero() && !time.Now().Before(b.OpenBy)
}
