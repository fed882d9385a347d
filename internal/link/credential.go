package link

import "time"

// CredentialPath takes a CredentialRequest for an instance that the node runs, and answers with a Credential.
const CredentialPath = "/credential"

// A CredentialRequest names one of the files in an instance's api.CredentialsDir.
type CredentialRequest struct {
	Instance string `json:"instance"`
	File     string `json:"file"`
	// Held is the Stamp of the one that the node has. The answer waits until there is another.
	Held string `json:"held,omitempty"`
}

// A Credential is a ticket cache or a token. Its times count from the answer, so the node's clock does not matter.
type Credential struct {
	// Stamp is never empty.
	Stamp   string        `json:"stamp"`
	Content []byte        `json:"content,omitempty"`
	Lasts   time.Duration `json:"lasts,omitempty"`
	// RenewAfter, unless it is 0, is when to ask for a fresh one though the stamp be the same.
	RenewAfter time.Duration `json:"renew_after,omitempty"`
	// Lacking says why there is no content.
	Lacking string `json:"lacking,omitempty"`
}
