package blueprint

import (
	"github.com/hostler/hostler/api"
)

func (v *value) assertion() (a api.Assertion) {
	v.object("an assertion, like {never: {from: outside, to: db}}", keys{
		"never":  func(v *value) { a.Never = new(v.claim()) },
		"always": func(v *value) { a.Always = new(v.claim()) },
	})
	return a
}

func (v *value) claim() (c api.Claim) {
	v.object("connections, like {from: outside, to: db}", keys{
		"from":   func(v *value) { c.From = v.texts() },
		"to":     func(v *value) { c.To = v.texts() },
		"direct": func(v *value) { c.Direct = v.boolean() },
	})
	return c
}
