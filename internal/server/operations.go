package server

import (
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
)

type operationsRequest struct {
	Coverage
	Paging
	Blueprint string `query:"blueprint" doc:"Only those on this blueprint."`
	Ended     int    `query:"ended" default:"-1" minimum:"-1" doc:"Of those that have ended, only so many of the latest; -1 for all."`
}

func (in *operationsRequest) pick(operations []*state.Operation) (picked []*state.Operation) {
	left := in.Ended
	for _, operation := range slices.Backward(operations) {
		running := operation.State == api.OperationRunning
		if in.Blueprint != "" && operation.Blueprint != in.Blueprint || !running && left == 0 {
			continue
		}
		if picked = append(picked, operation); !running {
			left--
		}
	}
	slices.Reverse(picked)
	return picked
}
