//go:build linux

package agent

import (
	"testing"

	"github.com/hostler/hostler/internal/driver"
)

func TestOneSlowAnswerDoesNotEndCloning(t *testing.T) {
	var slow, unfit mould
	for try := 1; try <= mostUnanswered; try++ {
		if slow.refuse(&driver.UnfitError{Unanswered: true}); (slow.hopeless != nil) != (try == mostUnanswered) {
			t.Errorf("after %d tries, hopeless is %t", try, slow.hopeless != nil)
		}
	}
	if unfit.refuse(&driver.UnfitError{}); unfit.hopeless == nil {
		t.Error("a machine that can have no agent is tried again")
	}
}
