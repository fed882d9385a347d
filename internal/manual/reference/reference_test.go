package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const root = "../../.."

func TestTheReferencesAreThoseOfTheCode(t *testing.T) {
	all, err := pages()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range all {
		got, _ := os.ReadFile(root + "/docs/reference/" + name)
		if diff := cmp.Diff(want, string(got)); diff != "" {
			t.Errorf("%s is out of date; run `make docs`:\n%.2000s", name, diff)
		}
	}
}
