package api

// Rollout says how a service's instances are replaced.
type Rollout struct {
	Surge       *int     `json:"surge,omitempty" doc:"How many new instances may run beside the ones that they replace. Default: 1, or 0 for a service that cannot have two at one index."`
	Unavailable *int     `json:"unavailable,omitempty" doc:"How many may stop before their successors are ready. Default: 0, or 1 with no surge."`
	MinHealthy  Duration `json:"min_healthy,omitempty" doc:"How long a new instance must have been ready to count."`
	Canary      int      `json:"canary,omitempty" doc:"So many are replaced, and the rest wait for a promotion."`
	Rollback    *bool    `json:"rollback,omitempty" doc:"Go back to the last good version if this one fails. Default: true."`
}

// Autoscale sets a service's count by how busy its instances are.
type Autoscale struct {
	Min int     `json:"min"`
	Max int     `json:"max"`
	CPU float64 `json:"cpu,omitempty" doc:"The part of their reserved CPU that they should use on average. Default: 0.7."`
}

func (s Service) validateRollout(f field) {}
