package schedule

import (
	"cmp"
	"time"
)

// A price is what evictions cost, weightiest first.
type price struct {
	// harm is the worst that is done, and level how dear the dearest victim is to its own tenant.
	// Priorities are not compared between tenants, who would then all claim the highest.
	harm  harm
	level int
	// own says that the claimant's tenant pays itself, which it does only if it has no right against others.
	own   bool
	tasks int
	// poverty is lower the further the victims' tenants are beyond their shares.
	poverty float64
	lost    time.Duration
}

type harm uint8

const (
	harmless harm = iota
	toIdle
	toPreemptible
	toSteady
)

func (p price) compareKind(other price) int {
	return cmp.Or(cmp.Compare(p.harm, other.harm), cmp.Compare(p.level, other.level), falseFirst(p.own, other.own))
}

func (p price) compare(other price) int {
	if order := p.compareKind(other); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(p.tasks, other.tasks), cmp.Compare(p.poverty, other.poverty), cmp.Compare(p.lost, other.lost))
}

func (p price) plus(other price) price {
	return price{max(p.harm, other.harm), max(p.level, other.level), p.own || other.own, p.tasks + other.tasks, p.poverty + other.poverty, p.lost + other.lost}
}

// hasStarted reports whether a task that has a seat was running before this pass.
func (c *Cluster) hasStarted(t *task) bool {
	return t.stage == running && (t.touched != c.passes || t.was == running)
}

// priceOf takes no account of whether a victim has started, or the next pass could find room where this one found none.
func (c *Cluster) priceOf(v victim, k *claim) price {
	t := v[0]
	leaf := t.class.tenant
	if t.Request.Warm {
		return price{harm: toIdle, tasks: len(v)}
	}
	p := price{harm: toSteady, own: leaf == k.tenant, tasks: len(v)}
	if c.hasStarted(t) {
		p.lost = min(c.now.Sub(t.Since), 365*24*time.Hour)
	}
	if p.level, _ = leaf.levelOf(t.Request); t.Request.Preemptible {
		p.harm = toPreemptible
	}
	if !p.own {
		_, theirs := parting(k.tenant, leaf)
		p.poverty = -theirs.excess - float64(theirs.rank)
	}
	return p
}
