package link

import "github.com/hostler/hostler/internal/auth"

// KeysPath takes a node's Holding, and answers with a KeyOrder as soon as the node should hold something else.
const KeysPath = "/keys"

// A Holding is the keys that are on a node's disk.
type Holding struct {
	// Roots holds the fingerprints of the authorities that it trusts, the issuer of its certificate first.
	Roots []string `json:"roots"`
	// Trouble says why it could not carry out its last order.
	Trouble string `json:"trouble,omitempty"`

	// The rest is a server's. Signing is as Roots, for its copy of the authority.
	Signing []string `json:"signing,omitempty"`
	// SecretKeys are sent whole, for a leader that lacks them.
	SecretKeys []auth.SealingKey `json:"secret_keys,omitempty"`
	// AdminToken is the hash of the one in admin.json. It is empty if that file is missing or behind.
	AdminToken string `json:"admin_token,omitempty"`
}

// A KeyOrder replaces what it has a value for. After each, a server brings its admin.json up to date.
type KeyOrder struct {
	Certificate string            `json:"certificate,omitempty"`
	Authority   string            `json:"authority,omitempty"`
	SecretKeys  []auth.SealingKey `json:"secret_keys,omitempty"`
}
