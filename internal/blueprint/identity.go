package blueprint

import "github.com/hostler/hostler/api"

// principal refuses an empty one, which would pass for no ticket.
func (v *value) principal() string {
	name := v.text()
	if name == "" && !v.unread {
		v.fail("%v", api.CheckPrincipal(name))
	}
	return name
}

func (v *value) identity() (i api.WorkloadIdentity) {
	v.object("an identity, like {audience: vault, lifetime: 15m}", keys{
		"audience": func(v *value) { i.Audience = v.texts() },
		"lifetime": func(v *value) { i.Lifetime = positive(v, v.duration()) },
	})
	return i
}
