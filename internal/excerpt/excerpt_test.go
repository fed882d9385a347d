package excerpt

import (
	"bytes"
	"io"
	"testing"

	"pgregory.net/rapid"
)

func TestHowItIsWrittenDoesNotChangeWhatIsKept(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		most, pieces := rapid.IntRange(0, 20).Draw(t, "most"), rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "pieces")
		head, tail, all := Head(most), Tail(most), bytes.Join(pieces, nil)
		for _, piece := range pieces {
			if _, err := io.MultiWriter(head, tail).Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		for e, want := range map[*Excerpt][]byte{head: all[:min(len(all), most)], tail: all[max(len(all)-most, 0):]} {
			if !bytes.Equal(e.Bytes(), want) || e.Cut() != (len(all) > most) {
				t.Errorf("of %q it keeps %q (cut: %t), not %q", all, e.Bytes(), e.Cut(), want)
			}
		}
	})
}

func TestLinesArePrintable(t *testing.T) {
	e := Tail(100)
	_, _ = io.WriteString(e, "one\ttwo\r\nthree \x1b\xff\n\n")
	if got := [2]string{e.Line(), e.LastLine()}; got != [2]string{"one two three ?", "three ?"} {
		t.Errorf("the lines are %q", got)
	}
}
