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

// A Series is the recent history of one thing's measures.
type Series struct {
	Times  []int64               `json:"times" nullable:"false" doc:"Seconds since 1970, evenly spaced."`
	Values map[string][]*float64 `json:"values" doc:"For each measure, one value for each time, or null where there is none."`
}
