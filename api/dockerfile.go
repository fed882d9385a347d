package api

// A Dockerfile says how the client builds a workload's image before it applies the blueprint.
type Dockerfile struct {
	Context string            `json:"context" doc:"A directory on the client."`
	File    string            `json:"dockerfile,omitempty" doc:"Relative to the context. Default: Dockerfile."`
	Text    string            `json:"text,omitempty" doc:"The Dockerfile itself, in place of a file."`
	Target  string            `json:"target,omitempty"`
	Args    map[string]string `json:"args,omitempty"`
}

func (b Blueprint) withBuiltNames() Blueprint { return b }

func (b Blueprint) validateDockerfiles(f field) {}
