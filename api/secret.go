package api

// A SecretSource says where the client finds the value of a secret, which it stores before it applies the blueprint.
type SecretSource struct {
	Path string `json:"path,omitempty" doc:"A file on the client."`
	Env  string `json:"env,omitempty" doc:"A variable of the client."`
}

func (b Blueprint) validateSecrets(f field) {}
