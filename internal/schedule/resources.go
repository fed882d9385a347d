package schedule

import "github.com/hostler/hostler/api"

// Resources is an amount of hardware: thousandths of cores, bytes, bytes, and thousandths of GPUs.
type Resources [4]int64

// The positions in Resources, which are those of api.ResourceNames.
const (
	CPU = iota
	Memory
	Disk
	GPU
)

// whole is one device, in thousandths.
const whole = 1000

// API returns the amounts in the units that users see.
func (r Resources) API() api.Resources {
	return api.Resources{CPU: float64(r[CPU]) / 1000, Memory: api.Size(r[Memory]), Disk: api.Size(r[Disk]), GPU: float64(r[GPU]) / whole}
}

func (r *Resources) add(other Resources, times int64) {
	for i := range r {
		r[i] += other[i] * times
	}
}

func (r Resources) plus(other Resources, times int64) Resources {
	r.add(other, times)
	return r
}

// covers looks only at what need has, so that a lack of one resource keeps nobody from the others.
func (r Resources) covers(need Resources) bool {
	for i, amount := range need {
		if amount > 0 && r[i] < amount {
			return false
		}
	}
	return true
}

// dominant returns the largest part that r is of any resource that total has.
func (r Resources) dominant(total Resources) (part float64) {
	for i, amount := range r {
		if amount > 0 && total[i] > 0 {
			part = max(part, float64(amount)/float64(total[i]))
		}
	}
	return part
}

// lack adds up the parts of need that r does not cover.
func (r Resources) lack(need Resources) (parts float64) {
	for i, amount := range need {
		if amount > 0 && r[i] < amount {
			parts += float64(amount-r[i]) / float64(amount)
		}
	}
	return parts
}

// Plus returns the sum with some of another amount.
func (r Resources) Plus(each Resources, count int) Resources { return r.plus(each, int64(count)) }
