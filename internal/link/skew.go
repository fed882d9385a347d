package link

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/hostler/hostler/api"
)

// Compatible reports whether machines with these protocol numbers work together.
func Compatible(one, other int) bool { return max(one-other, other-one) <= 1 }

// CheckProtocol says why a leader cannot work with a machine.
func CheckProtocol(leaders, machines int) error {
	switch {
	case Compatible(leaders, machines):
		return nil
	case machines < leaders:
		return fmt.Errorf("its release is too old: it speaks protocol %d and the leader %d, and they may be only one apart; upgrade it", machines, leaders)
	}
	return fmt.Errorf("its release is too new: it speaks protocol %d and the leader %d, and they may be only one apart; upgrade the servers first, or run its last release again", machines, leaders)
}

// DecodeKnowing is json.Unmarshal, and also returns the first key that the value has no place for, in quotes.
func DecodeKnowing[T any](data []byte, value *T) (unknown string, err error) {
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	refusal := strict.Decode(value)
	if refusal == nil {
		return "", nil
	}
	if err := json.Unmarshal(data, value); err != nil {
		return "", err
	}
	return strings.TrimPrefix(refusal.Error(), "json: unknown field "), nil
}

func unknownIn[T any](data []byte) string {
	unknown, _ := DecodeKnowing(data, new(T))
	return unknown
}

// UnmarshalJSON keeps a node from doing half of what a newer leader has asked for. A template or an assignment
// with a key that it does not know is marked, and a rule with one allows nothing.
func (d *Delta) UnmarshalJSON(data []byte) (err error) {
	type plain Delta
	if d.Unknown, err = DecodeKnowing(data, (*plain)(d)); d.Unknown == "" {
		return err
	}
	var raw struct{ Templates, Assignments, Policies map[string]json.RawMessage }
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	for key, template := range d.Templates {
		if template != nil {
			template.Unknown = unknownIn[Template](raw.Templates[key])
		}
	}
	for key, assignment := range d.Assignments {
		if assignment != nil {
			assignment.Unknown = unknownIn[Assignment](raw.Assignments[key])
		}
	}
	for key, policy := range d.Policies {
		if policy != nil {
			policy.Rules = knownRules(raw.Policies[key])
		}
	}
	return nil
}

// knownRules returns none if it is the rest of the policy that is not understood, since that may narrow any of them.
func knownRules(policy []byte) (known []api.Rule) {
	var parts struct {
		Policy
		Rules []json.RawMessage `json:"rules"`
	}
	if unknown, _ := DecodeKnowing(policy, &parts); unknown != "" {
		return nil
	}
	for _, text := range parts.Rules {
		var rule api.Rule
		if unknown, err := DecodeKnowing(text, &rule); unknown == "" && err == nil {
			known = append(known, rule)
		}
	}
	return known
}
