//go:build linux

package device

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// nvidiaDescriptions matches the files in which NVIDIA's driver describes each GPU, which its specs do not.
var nvidiaDescriptions = "/proc/driver/nvidia/gpus/*/information"

// nvidiaModels returns the model behind each GPU's device node.
func nvidiaModels() map[string]string {
	models := map[string]string{}
	paths, _ := filepath.Glob(nvidiaDescriptions)
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		fields := map[string]string{}
		for line := range strings.Lines(string(content)) {
			name, value, _ := strings.Cut(line, ":")
			fields[name] = strings.TrimSpace(value)
		}
		models["/dev/nvidia"+fields["Device Minor"]] = fields["Model"]
	}
	return models
}

// isSlice reports whether the entry is a MIG slice, which has its GPU's node and capabilities of its own.
func (e entry) isSlice() bool {
	return slices.ContainsFunc(e.nodes, func(n node) bool { return strings.HasPrefix(n.inside, "/dev/nvidia-caps/") })
}

// nvidiaModel tells a slice from its GPU, so that whoever asks for the GPU's model gets a whole one.
func (e entry) nvidiaModel(models map[string]string) string {
	for _, n := range e.nodes {
		if model := models[n.inside]; model != "" && e.isSlice() {
			return model + " MIG"
		} else if model != "" {
			return model
		}
	}
	return ""
}
