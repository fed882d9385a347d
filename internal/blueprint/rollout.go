package blueprint

import (
	"github.com/hostler/hostler/api"
)

func (v *value) rollout() (r api.Rollout) {
	v.object("a rollout, like {surge: 1, min_healthy: 10s}", keys{
		"surge":       func(v *value) { r.Surge = new(v.integer()) },
		"unavailable": func(v *value) { r.Unavailable = new(v.integer()) },
		"min_healthy": func(v *value) { r.MinHealthy = v.duration() },
		"canary":      func(v *value) { r.Canary = v.integer() },
		"rollback":    func(v *value) { r.Rollback = new(v.boolean()) },
	})
	return r
}

func (v *value) autoscale() (a api.Autoscale) {
	v.object("bounds, like {min: 2, max: 10}", keys{
		"min":        func(v *value) { a.Min = positive(v, v.integer()) },
		"max":        func(v *value) { a.Max = v.integer() },
		"down_after": func(v *value) { a.DownAfter = positive(v, v.duration()) },
		"cpu":        func(v *value) { a.CPU = positive(v, v.number()) },
	})
	return a
}
