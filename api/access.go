package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A Role says what a caller may do in a tenant and all below it.
type Role string

// The roles. A deployer is a viewer and a leaser too, and an owner a deployer. The admin's role has no tenant.
const (
	RoleLeaser   Role = "leaser"
	RoleViewer   Role = "viewer"
	RoleDeployer Role = "deployer"
	RoleOwner    Role = "owner"
	RoleAdmin    Role = "admin"
)

// Roles returns the roles, the weakest first.
func Roles() []Role { return []Role{RoleLeaser, RoleViewer, RoleDeployer, RoleOwner, RoleAdmin} }

func (r Role) rank() int { return slices.Index(Roles(), r) }

// Includes reports whether r may do all that other may.
func (r Role) Includes(other Role) bool {
	return other.rank() >= 0 && (r == other || r != RoleViewer && r.rank() > other.rank())
}

// Check returns an error unless r is one of the roles.
func (r Role) Check() error {
	if r.rank() < 0 {
		return fmt.Errorf("%.80q is not a role; use viewer, leaser, deployer, owner or admin", string(r))
	}
	return nil
}

// Within reports whether a tenant is ancestor, or below it.
func Within(tenant, ancestor string) bool {
	return ancestor != "" && (tenant == ancestor || strings.HasPrefix(tenant, ancestor+"/"))
}

// A Binding is a role on a tenant and its subtree.
type Binding struct {
	Role   Role   `json:"role" enum:"viewer,leaser,deployer,owner,admin"`
	Tenant string `json:"tenant,omitempty" doc:"Absent for the admin's role, which covers the cluster."`
}

// Bind returns the binding of a role on a tenant.
func Bind(role Role, tenant string) Binding {
	if role == RoleAdmin {
		tenant = ""
	}
	return Binding{role, tenant}
}

func (b Binding) String() string {
	if b.Role == RoleAdmin {
		return string(b.Role)
	}
	return string(b.Role) + " on " + b.Tenant
}

// A Caller is whom a credential stands for.
type Caller struct {
	Name        string    `json:"name" doc:"Such as user:alice, token:eng/web:deploy or admin@n1."`
	Tenant      string    `json:"tenant" doc:"The one that it acts in unless it names another."`
	Roles       []Binding `json:"roles"`
	Groups      []string  `json:"groups,omitempty" doc:"Those that a person had on signing in."`
	TokenID     string    `json:"token_id"`
	Expires     time.Time `json:"expires,omitzero"`
	MetricsOnly bool      `json:"metrics_only,omitempty" doc:"Its token is good only for metrics and their discovery."`
}

// Has reports whether the caller has a role, or one that includes it, on a tenant. Only the admin has any on the empty one.
func (c Caller) Has(role Role, tenant string) bool {
	return slices.ContainsFunc(c.Roles, func(b Binding) bool {
		return b.Role == RoleAdmin || b.Role.Includes(role) && Within(tenant, b.Tenant)
	})
}

// HasAnywhere is Has for any tenant.
func (c Caller) HasAnywhere(role Role) bool {
	return slices.ContainsFunc(c.Roles, func(b Binding) bool { return b.Role.Includes(role) })
}

// Sees reports whether the caller has any role on a tenant, and so may learn that it exists.
func (c Caller) Sees(tenant string) bool {
	return c.Has(RoleViewer, tenant) || c.Has(RoleLeaser, tenant)
}

// IsAdmin reports whether the caller is a cluster admin.
func (c Caller) IsAdmin() bool { return c.HasAnywhere(RoleAdmin) }

// Home returns the tenant of the strongest of some roles, and of equals the first by name.
func Home(roles []Binding) string {
	home := Binding{Tenant: DefaultTenant}
	for _, b := range roles {
		if b.Role == RoleAdmin {
			return DefaultTenant
		}
		if b.Role.rank() > home.Role.rank() || b.Role == home.Role && b.Tenant < home.Tenant {
			home = b
		}
	}
	return home.Tenant
}

// What the name of a Member starts with.
const (
	UserPrefix  = "user:"
	GroupPrefix = "group:"
)

// A Member is a person or a group that has a role.
type Member struct {
	Name string `json:"name" doc:"Such as user:alice or group:engineers."`
	Binding
	Source string `json:"source,omitempty" readOnly:"true" doc:"The directory from which it is mirrored."`
}

// CheckMemberName returns an error unless name is that of a user or a group.
func CheckMemberName(name string) error {
	const longest = 512
	kind, rest, _ := strings.Cut(name, ":")
	switch {
	case kind+":" != UserPrefix && kind+":" != GroupPrefix || rest == "":
		return fmt.Errorf("%.80q names neither a user nor a group; write it like user:alice or group:engineers", name)
	case len(rest) > longest:
		return fmt.Errorf("the name is %d bytes long, over the limit of %d", len(rest), longest)
	case !utf8.ValidString(rest) || strings.ContainsFunc(rest, unicode.IsControl) || strings.TrimSpace(rest) != rest:
		return fmt.Errorf("%.80q has a control character in it, or space around it", rest)
	}
	return nil
}

// How long a token lasts unless it is told otherwise, and at most.
const (
	DefaultTokenTTL = Duration(90 * 24 * time.Hour)
	MaxTokenTTL     = Duration(3650 * 24 * time.Hour)
)

// A TokenRequest asks for a token with one role on the request's tenant.
type TokenRequest struct {
	Name        string   `json:"name" doc:"A DNS label, unique inside the tenant."`
	Role        Role     `json:"role" enum:"viewer,leaser,deployer,owner,admin"`
	TTL         Duration `json:"ttl,omitempty" doc:"Default: 90d."`
	MetricsOnly bool     `json:"metrics_only,omitempty" doc:"Of all that its role allows, it may read only metrics and their discovery."`
}

// Validate returns the request's faults.
func (r TokenRequest) Validate() (errs []FieldError) {
	f := field{errs: &errs}
	f.at("name").check(CheckLabel(r.Name))
	if f.at("role").check(r.Role.Check()); r.MetricsOnly && r.Role == RoleLeaser {
		f.at("role").check(errors.New("a leaser reads no metrics; use viewer, or admin for those of nodes and servers too"))
	}
	if r.TTL != 0 && (r.TTL < MinTTL || r.TTL > MaxTokenTTL) {
		f.at("ttl").check(errors.New("it is out of range; use 1s to 3650d"))
	}
	return errs
}

// A Token is a credential.
type Token struct {
	ID          string    `json:"id"`
	Name        string    `json:"name" doc:"A label if it was made by hand. Otherwise it says whose it is, such as user:alice."`
	Tenant      string    `json:"tenant" doc:"The one that it acts in unless it names another."`
	Roles       []Binding `json:"roles" doc:"A person's are those that the members give now."`
	By          string    `json:"by,omitempty" doc:"Who has made it, or the way of signing in."`
	Created     time.Time `json:"created,omitzero"`
	Expires     time.Time `json:"expires,omitzero"`
	Token       string    `json:"token,omitempty" doc:"The secret, which is shown once, and not stored."`
	MetricsOnly bool      `json:"metrics_only,omitempty" doc:"It is good only for metrics and their discovery."`
}

// IsNamed reports whether the token was made by hand, and not for a person, a job or a server.
func (t Token) IsNamed() bool { return CheckLabel(t.Name) == nil }

// Holder returns the name of the Caller that uses the token.
func (t Token) Holder() string {
	if t.IsNamed() {
		return "token:" + t.Tenant + ":" + t.Name
	}
	return t.Name
}
