package api

// A Subject is a kind of thing whose use is measured.
type Subject string

// The subjects.
const (
	SubjectCluster  Subject = "cluster"
	SubjectNode     Subject = "node"
	SubjectTenant   Subject = "tenant"
	SubjectPool     Subject = "pool"
	SubjectInstance Subject = "instance"
)

// Usage is what something has really used in the last five seconds. It is empty while that is not known, or not the caller's to know.
type Usage struct {
	CPUUsed    *float64 `json:"cpu_used,omitempty" doc:"Cores that it has lately used. A node's is that of the whole machine, and only for the admin."`
	MemoryUsed *Size    `json:"memory_used,omitempty" doc:"Without the cache that the kernel can simply drop."`
	NetworkIn  *float64 `json:"network_in,omitempty" doc:"Bytes a second."`
	NetworkOut *float64 `json:"network_out,omitempty" doc:"Bytes a second."`
}

// A Consumer is a node, a tenant with those below it, a pool or an instance, with what it uses.
type Consumer struct {
	Subject Subject `json:"subject" enum:"node,tenant,pool,instance"`
	Name    string  `json:"name"`
	Tenant  string  `json:"tenant,omitempty" doc:"That of a pool or an instance."`
	ID      string  `json:"id,omitempty" doc:"An instance's."`
	Node    string  `json:"node,omitempty" doc:"An instance's."`
	Usage
	CPU       float64     `json:"cpu" doc:"The cores that its instances reserve, or that a node's machine has."`
	Memory    Size        `json:"memory" doc:"As cpu."`
	Instances int         `json:"instances" doc:"Those that have a node, and have not ended."`
	Pool      *PoolStatus `json:"pool,omitempty"`
}

// A Series is the recent history of one thing's measures.
type Series struct {
	Step   int                   `json:"step" doc:"Seconds from one time to the next."`
	Times  []int64               `json:"times" nullable:"false" doc:"Seconds since 1970, at the start of each step."`
	Values map[string][]*float64 `json:"values" doc:"For each measure, one value for each time, or null where there is none."`
	Waits  *Waits                `json:"waits,omitempty" doc:"A pool's, over the whole span."`
}

// Waits says how a pool has served the leases of some time. The percentiles are seconds, estimated from a histogram of those that were granted.
type Waits struct {
	Hits      int     `json:"hits" doc:"Leases that were granted at once."`
	Misses    int     `json:"misses" doc:"Those that were granted after waiting."`
	Abandoned int     `json:"abandoned" doc:"Those that left the queue with nothing."`
	P50       float64 `json:"p50"`
	P90       float64 `json:"p90"`
	P99       float64 `json:"p99"`
}
