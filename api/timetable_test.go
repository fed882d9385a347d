package api

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func firstTimes(t *testing.T, r Recurrence, after string, count int) (times []string) {
	t.Helper()
	from, err := time.Parse(time.RFC3339, after)
	if err != nil {
		t.Fatal(err)
	}
	for at := range r.Times(from) {
		if times = append(times, r.Local(at).Format("01-02 15:04:05Z07")); len(times) == count {
			break
		}
	}
	return times
}

func TestTimesAcrossChangesOfTheClocks(t *testing.T) {
	for _, c := range []struct{ name, schedule, zone, after, want string }{
		{"a time in the gap", "30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "03-29 03:00:00+02, 03-30 02:30:00+02"},
		{"several in the gap, and its end", "0,30 2,3 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "03-29 03:00:00+02, 03-29 03:30:00+02, 03-30 02:00:00+02"},
		{"a second before the gap", "30 2 * * *", "Europe/Berlin", "2026-03-29T00:59:59Z", "03-29 03:00:00+02"},
		{"a time that comes twice", "30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z", "10-25 02:30:00+02, 10-26 02:30:00+01"},
		{"asked during the repeat", "30 2 * * *", "Europe/Berlin", "2026-10-25T01:10:00Z", "10-26 02:30:00+01"},
		{"hourly in spring", "30 * * * *", "America/New_York", "2026-03-08T06:00:00Z", "03-08 01:30:00-05, 03-08 03:30:00-04"},
		{"hourly in autumn", "30 * * * *", "America/New_York", "2026-11-01T05:00:00Z", "11-01 01:30:00-04, 11-01 01:30:00-05, 11-01 02:30:00-05"},
		{"a midnight that is missing", "@daily", "America/Santiago", "2026-09-05T12:00:00Z", "09-06 01:00:00-03, 09-07 00:00:00-03"},
		{"a gap of half an hour", "15 2 * * *", "Australia/Lord_Howe", "2026-10-03T00:00:00Z", "10-04 02:30:00+11, 10-05 02:15:00+11"},
		{"the end of a far leap year", "0 12 * * *", "Europe/Berlin", "2040-12-30T12:00:00Z", "12-31 12:00:00+01, 01-01 12:00:00+01"},
		{"a leap day", "0 0 29 2 *", "Europe/Berlin", "2026-01-01T00:00:00Z", "02-29 00:00:00+01"},
		{"an interval", "@every 90s", "", "2026-01-01T00:00:10Z", "01-01 00:01:30Z, 01-01 00:03:00Z"},
	} {
		want := strings.Split(c.want, ", ")
		if got := firstTimes(t, Recurrence{Schedule: c.schedule, Timezone: c.zone}, c.after, len(want)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", c.name, got, want)
		}
	}
}

func TestADailyTimeComesOnceOnEveryDay(t *testing.T) {
	for _, zone := range []string{"Europe/London", "America/Havana", "America/St_Johns", "Africa/Cairo", "Australia/Lord_Howe"} {
		for _, schedule := range []string{"0 0 * * *", "30 0 * * *", "45 1 * * *", "0 2 * * *", "30 23 * * *"} {
			r := Recurrence{Schedule: schedule, Timezone: zone}
			times := firstTimes(t, r, "2026-01-01T12:00:00Z", 364)
			first, _ := time.Parse("2006-01-02", "2026-"+times[0][:5])
			for day, at := range times {
				if !strings.HasPrefix(at, first.AddDate(0, 0, day).Format("01-02")) {
					t.Fatalf("%q in %s: run %d is at %s", schedule, zone, day+1, at)
				}
			}
		}
	}
}

func TestBuildsAndRebootsShareTheHandlingOfGaps(t *testing.T) {
	after, want := time.Date(2026, 3, 28, 12, 0, 0, 0, time.UTC), time.Date(2026, 3, 29, 1, 0, 0, 0, time.UTC)
	build, reboot := Build{Schedule: "30 2 * * *", Timezone: "Europe/Berlin"}.Next(after), RebootSpec{Timezone: "Europe/Berlin"}.Opening("30 2 * * *", after)
	if !build.Equal(want) || !reboot.Equal(want) {
		t.Errorf("got %s and %s, want %s", build, reboot, want)
	}
}
