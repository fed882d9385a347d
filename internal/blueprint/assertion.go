package blueprint

import (
	"github.com/hostler/hostler/api"
)

func (v *value) assertion() (a api.Assertion) {
	v.object("an assertion, like {never: {from: outside, to: db}}", keys{
		"never":  func(v *value) { a.Never = new(v.claim()) },
		"always": func(v *value) { a.Always = new(v.claim()) },
		"only":   func(v *value) { a.Only = new(v.claim()) },
	})
	return a
}

func (v *value) claim() (c api.Claim) {
	v.object("connections, like {from: outside, to: db}", keys{
		"from":    func(v *value) { c.From = v.texts() },
		"to":      func(v *value) { c.To = v.texts() },
		"ports":   func(v *value) { c.Ports = v.texts() },
		"through": func(v *value) { c.Through = v.texts() },
		"direct":  func(v *value) { c.Direct = v.boolean() },
	})
	return c
}

func assertionChanges(old, next []api.Assertion) (details []string) {
	describe := func(assertions []api.Assertion) map[string]bool {
		texts := map[string]bool{}
		for _, assertion := range assertions {
			texts[assertion.String()] = true
		}
		return texts
	}
	before, after := describe(old), describe(next)
	for _, text := range unionOfKeys(before, after) {
		switch {
		case !before[text]:
			details = append(details, "assert "+text)
		case !after[text]:
			details = append(details, "no longer assert "+text)
		}
	}
	return details
}
