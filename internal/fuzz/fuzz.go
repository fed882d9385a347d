// Package fuzz runs one property in two ways: on seeded input in `go test`, and guided by coverage under -fuzz. Only tests import it.
package fuzz

import (
	"bytes"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Run is the body of a fuzz test. Without -fuzz, it tries the property on so many inputs from seed 1, unless rapid's own flags say otherwise.
func Run(f *testing.F, inputs int, property func(*rapid.T)) {
	guided := flag.Lookup("test.fuzz").Value.String() != ""
	if guided {
		source := rand.NewChaCha8([32]byte{})
		for range 16 {
			choices := make([]byte, 8<<10)
			_, _ = source.Read(choices) // it never fails
			f.Add(choices)
		}
	} else {
		f.Add([]byte{})
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		if guided || len(choices) > 0 {
			rapid.MakeFuzz(property)(t, choices)
			return
		}
		byDefault(t, "rapid.checks", "RAPID_CHECKS", inputs)
		byDefault(t, "rapid.seed", "RAPID_SEED", 1)
		rapid.Check(t, property)
	})
}

func byDefault(t *testing.T, name, variable string, value int) {
	given := os.Getenv(variable) != ""
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	if setting := flag.Lookup(name).Value; !given {
		was := setting.String()
		_ = setting.Set(strconv.Itoa(value)) // it is a number
		t.Cleanup(func() { _ = setting.Set(was) })
	}
}

// awkward holds what parsers tend to get wrong.
var awkward = []string{
	"", " ", "\t", "\n", "\r", "\x00", "\xff", "\xe2\x82", "é", "\u212a", "İ", "\ufeff", "\u2028", "٣", "😀", "-", "+", ".", "..", ":", "/", "=", ",", "*", "#", "%", `"`, `\`, "_",
	"[", "]", "{", "}", "0", "00", "1", "9", "e9", "0x", "255", "65535", "65536", "4294967296", "9223372036854775807", "18446744073709551616", "NaN", "null",
}

// Text draws one of some samples, with a few edits: a stretch gives way to an awkward word, a part of another sample, or any bytes.
func Text(samples ...string) *rapid.Generator[string] {
	sample := rapid.SampledFrom(samples)
	insert := rapid.OneOf(
		rapid.SampledFrom(awkward),
		rapid.Custom(func(t *rapid.T) string {
			other := sample.Draw(t, "other")
			from, to := stretch(t, len(other), len(other))
			return other[from:to]
		}),
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 8), func(noise []byte) string { return string(noise) }),
	)
	return rapid.Custom(func(t *rapid.T) string {
		text := sample.Draw(t, "sample")
		for range rapid.IntRange(0, 3).Draw(t, "edits") {
			from, to := stretch(t, len(text), 4)
			text = text[:from] + insert.Draw(t, "insert") + text[to:]
		}
		return text
	})
}

func stretch(t *rapid.T, length, longest int) (from, to int) {
	// rapid favours small numbers, which would leave all but the start of a long text alone.
	from = int(rapid.Uint32().Draw(t, "from") * 2654435761 % uint32(length+1))
	return from, from + rapid.IntRange(0, min(longest, length-from)).Draw(t, "length")
}

// Split returns a reader that gives data in pieces of drawn sizes. It may be read on any goroutine.
func Split(t *rapid.T, data []byte) io.Reader {
	sizes := rapid.SliceOfN(rapid.IntRange(1, 64), 1, 8).Draw(t, "sizes")
	var pieces []io.Reader
	for data = slices.Clone(data); len(data) > 0; {
		size := min(sizes[len(pieces)%len(sizes)], len(data))
		pieces, data = append(pieces, bytes.NewReader(data[:size])), data[size:]
	}
	return io.MultiReader(pieces...)
}
