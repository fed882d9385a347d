package api_test

import (
	"testing"
	"time"

	"github.com/hostler/hostler/api"
)

func TestATimetableIsReadInItsOwnZone(t *testing.T) {
	stock := api.Stock{Ready: new(1), Timezone: "Europe/Berlin", Timetable: []api.Period{
		{Days: []string{"mon-fri"}, From: "08:00", To: "18:00", Ready: 20},
		{Days: []string{"fri"}, From: "22:00", To: "02:00", Ready: 5},
		{Days: []string{"sat-mon"}, Ready: 0},
	}}
	for at, want := range map[string]int{
		"2026-01-06T06:59:00Z": 1, "2026-01-06T07:00:00Z": 20, "2026-01-06T17:00:00Z": 1, // a Tuesday in winter
		"2026-07-07T06:00:00Z": 20, "2026-07-07T16:00:00Z": 1, // and one in summer
		"2026-01-09T21:00:00Z": 5, "2026-01-10T00:59:00Z": 5, "2026-01-10T01:00:00Z": 0, // Friday night
		"2026-01-12T06:00:00Z": 0, "2026-01-12T08:00:00Z": 20, // on Monday the first that matches applies
	} {
		when, _ := time.Parse(time.RFC3339, at)
		if got := stock.ReadyAt(when); got != want {
			t.Errorf("at %s it keeps %d, want %d", at, got, want)
		}
	}
}
