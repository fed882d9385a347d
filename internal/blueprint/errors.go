package blueprint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxErrors is how many faults are listed; past that a file is hardly a blueprint.
const maxErrors = 200

// An Error is one fault in a file.
type Error struct {
	File         string
	Line, Column int
	Message      string
}

func (e Error) Error() string {
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Message)
}

// Errors holds all of a file's faults, in the order of their positions.
type Errors []Error

func (errs Errors) Error() string {
	lines := make([]string, len(errs))
	for i, err := range errs {
		lines[i] = err.Error()
	}
	if len(errs) >= maxErrors {
		lines = append(lines, fmt.Sprintf("stopped after %d errors", maxErrors))
	}
	return strings.Join(lines, "\n")
}

func (errs Errors) sorted() Errors {
	slices.SortStableFunc(errs, func(a, b Error) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return errs
}
