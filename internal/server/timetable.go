package server

import (
	"time"

	"github.com/hostler/hostler/api"
)

// describeTimes ends the line of a job that has a schedule.
func describeTimes(job api.JobStatus) (text string) {
	if !job.Last.IsZero() {
		text += "; its last run was that of " + job.Last.Format(time.RFC3339)
	}
	if !job.Next.IsZero() {
		text += "; its next is at " + job.Next.Format(time.RFC3339)
	}
	return text
}
