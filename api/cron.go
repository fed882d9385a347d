package api

import (
	"time"

	"github.com/robfig/cron/v3"
)

// nextOnClock returns the first moment after a time at which a cron expression is due in a zone, or the zero time.
// A time that the clocks skip is due as they come out of the gap, and one that they repeat is due only the first time.
// An expression for every hour is about intervals, and just follows the clocks through both.
func nextOnClock(times cron.Schedule, zone *time.Location, after time.Time) time.Time {
	const allHours = 1<<24 - 1
	fields, _ := times.(*cron.SpecSchedule)
	hourly := fields != nil && fields.Hour&allHours == allHours
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	// Each turn looks at a period with one offset. The library is given the clocks' readings as UTC, in which it has no changes to get wrong.
	for from := after.Truncate(time.Second).Add(time.Second).UTC(); ; {
		start, end := from.In(zone).ZoneBounds()
		if !end.IsZero() && !end.After(from) { // the bounds are a day short at the end of a leap year
			end = from.Add(24 * time.Hour)
		}
		offset := offsetAt(from)
		reading := from.Add(offset)
		if !hourly && !start.IsZero() {
			if left := start.UTC().Add(offsetAt(start.Add(-time.Second))); left.After(reading) || from.Equal(start) {
				reading = left
			}
		}
		next := times.Next(reading.Add(-time.Second))
		if next.IsZero() {
			return next
		}
		if next = next.Add(-offset); next.Before(from) {
			return from
		}
		if end.IsZero() || next.Before(end) {
			return next
		}
		from = end.UTC()
	}
}

// nextOf is nextOnClock for an expression and a zone as they are written. It is zero unless both are valid.
func nextOf(expression, timezone string, after time.Time) time.Time {
	times, err := parseWindow(expression)
	zone, zoneErr := loadZone(timezone)
	if err != nil || zoneErr != nil {
		return time.Time{}
	}
	return nextOnClock(times, zone, after)
}
