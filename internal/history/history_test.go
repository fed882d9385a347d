package history

import (
	"fmt"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var epoch = time.Unix(1_800_000_000, 0)

func TestRingsAgreeWithKeepingEverySample(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type sample struct {
			at    time.Time
			value float64
		}
		table, now := NewTable(1, 1, 1), epoch
		var all []sample
		pauses := rapid.SampledFrom([]time.Duration{0, 5 * time.Second, 35 * time.Second, 595 * time.Second, 10 * time.Minute, time.Hour, 23 * time.Hour, 50 * time.Hour})
		for range rapid.IntRange(0, 60).Draw(t, "samples") {
			now = now.Add(pauses.Draw(t, "pause"))
			all = append(all, sample{now, float64(rapid.IntRange(0, 100).Draw(t, "value"))})
			table.Record("a", now, all[len(all)-1].value, all[len(all)-1].value)
		}
		now = now.Add(pauses.Draw(t, "last pause"))
		for span := range Spans {
			for _, step := range table.Read("a", span, now) {
				count, sum := 0.0, 0.0
				for _, s := range all {
					if since := s.at.Sub(time.Unix(step.Time, 0)); since >= 0 && since < Spans[span].Step {
						count, sum = count+1, sum+s.value
					}
				}
				if (count == 0) != (step.Values == nil) || count > 0 && (math.Abs(step.Values[0]-sum/count) > 0.001 || step.Values[1] != sum) {
					t.Fatalf("%s has %v for %v samples that add up to %v", Spans[span].Name, step, count, sum)
				}
			}
		}
	})
}

func filled(table *Table, key string, now time.Time) (values []float64) {
	for _, step := range table.Read(key, 0, now) {
		values = append(values, step.Values...)
	}
	return values
}

func TestAClockThatIsSetBackLosesOnlyTheFuture(t *testing.T) {
	table := NewTable(1, 1, 0)
	for i, seconds := range []int{0, 5, 10, 15, 5} {
		table.Record("a", epoch.Add(time.Duration(seconds)*time.Second), float64(i))
	}
	if got := fmt.Sprint(filled(table, "a", epoch.Add(5*time.Second))); got != "[0 4]" {
		t.Errorf("the history is %s", got)
	}
}

func TestAFullTableMakesRoomForWhatIsWanted(t *testing.T) {
	table := NewTable(2, 1, 0)
	want := func(kept string) {
		t.Helper()
		got := ""
		for _, key := range []string{"a", "b", "c", "d"} {
			if table.Record(key, epoch, 1); filled(table, key, epoch) != nil {
				got += key
			}
		}
		if got != kept {
			t.Fatalf("it keeps %s, want %s", got, kept)
		}
	}
	want("ab")
	table.Want("a")
	table.Want("d")
	want("ad")
	table.Keep(func(key string) bool { return key != "d" })
	want("ab")
}
