package link

// What a node may ask the leader about secrets.
const (
	// SecretsPath takes the hash of a template that the node runs, and answers with the values of its secrets, by name.
	SecretsPath = "/secrets"
	// SecretKeyPath is for servers. It takes the key or nothing, and answers with the leader's or null.
	SecretKeyPath = "/secret-key"
)
