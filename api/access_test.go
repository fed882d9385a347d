package api

import "testing"

func TestRolesCoverTheirSubtreeOnly(t *testing.T) {
	caller := Caller{Roles: []Binding{{RoleViewer, "eng"}, {RoleDeployer, "eng/web"}, {RoleLeaser, "ops"}}}
	for binding, want := range map[Binding]bool{
		{RoleViewer, "eng/ci"}: true, {RoleLeaser, "eng/ci"}: false, {RoleLeaser, "eng/web/a"}: true, {RoleDeployer, "eng"}: false,
		{RoleViewer, "engine"}: false, {RoleDeployer, "eng/website"}: false, {RoleViewer, "ops"}: false, {RoleOwner, "eng/web"}: false,
		{RoleViewer, ""}: false, {RoleViewer, DefaultTenant}: false, {"", "eng/web"}: false,
	} {
		if got := caller.Has(binding.Role, binding.Tenant); got != want {
			t.Errorf("%v: got %v", binding, got)
		}
	}
	if home := Home(caller.Roles); home != "eng/web" {
		t.Errorf("the home is %s", home)
	}
}
