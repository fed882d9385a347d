package api

// Recurrence runs a job at times of its own, and not when it is applied.
type Recurrence struct {
	Schedule string  `json:"schedule,omitempty" doc:"When to run it, as in cron."`
	Timezone string  `json:"timezone,omitempty" doc:"Default: UTC."`
	Overlap  Overlap `json:"overlap,omitempty" enum:"wait,skip,replace" doc:"What happens when a time comes while the last run goes on. Default: wait."`
}

// Overlap is a policy for a run that comes too soon.
type Overlap string

func (w Workload) validateRecurrence(f field) {}
