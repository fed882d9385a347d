package api

import "time"

// DashboardPath is where every server has the dashboard.
const DashboardPath = "/ui/"

// How long a link to the dashboard can be opened, and how long the browser then stays signed in unless it is told otherwise.
const (
	BrowserLinkTTL    = 5 * time.Minute
	DefaultBrowserTTL = Duration(12 * time.Hour)
)

// A BrowserLinkRequest asks for a link that signs one browser in as the caller.
type BrowserLinkRequest struct {
	TTL Duration `json:"ttl,omitempty" doc:"How long the browser stays signed in, if the caller's token lasts that long. Default: 12h."`
}

// A BrowserLink can be used once.
type BrowserLink struct {
	Code string `json:"code" doc:"It follows /ui/#code= in the address."`
}

// A Browser is signed in by a cookie and a key together. Neither is of use alone.
type Browser struct {
	Key     string    `json:"key" doc:"Send it as the header Hostler-Key, or for a WebSocket as the parameter browser_key."`
	Expires time.Time `json:"expires"`
}

// A Topic is a part of the cluster's state that can change.
type Topic string

// The topics. TopicUsage stands for all that is measured or worked out and not stored, and comes every few seconds.
const (
	TopicNodes      Topic = "nodes"
	TopicBlueprints Topic = "blueprints"
	TopicInstances  Topic = "instances"
	TopicOperations Topic = "operations"
	TopicLeases     Topic = "leases"
	TopicTenants    Topic = "tenants"
	TopicImages     Topic = "images"
	TopicVolumes    Topic = "volumes"
	TopicNetworks   Topic = "networks"
	TopicEvents     Topic = "events"
	TopicAudit      Topic = "audit"
	TopicUsage      Topic = "usage"
)

// News says what is worth reading again.
type News struct {
	Topics []Topic `json:"topics" required:"true" nullable:"false" enum:"nodes,blueprints,instances,operations,leases,tenants,images,volumes,networks,events,audit,usage"`
}

// A Summary says how the instances stand, in a size that does not grow with their number.
type Summary struct {
	Instances int            `json:"instances" doc:"Those that have not finished."`
	Ready     int            `json:"ready"`
	States    map[string]int `json:"states" doc:"How many there are in each state, finished ones too."`
	Troubled  int            `json:"troubled" doc:"How many workloads have instances that wait, fail, are lost or are not ready."`
	Troubles  []Trouble      `json:"troubles" nullable:"false" doc:"Up to 50 of those, the worst first."`
}

// A Trouble is the instances of one workload that are not as they should be.
type Trouble struct {
	Count  int      `json:"count"`
	Sample Instance `json:"sample" doc:"The one that is worst off, with its reason."`
}
