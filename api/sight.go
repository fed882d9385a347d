package api

// A Sight reports whether the reader of a message may learn of a tenant and of what it has.
type Sight func(tenant string) bool

// SeesAll is the Sight of the cluster's admin.
func SeesAll(string) bool { return true }

// SightOf returns what every reader of a tenant's messages sees: that tenant, and those below it.
func SightOf(tenant string) Sight {
	return func(other string) bool { return Within(other, tenant) }
}

// AnotherTenant stands in a message for a tenant that its reader does not see, and for all that it has.
const AnotherTenant = "another tenant"
