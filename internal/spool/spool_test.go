package spool

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"
	"testing/synctest"
)

// drain returns each byte that a reader has for it, behind its stream, and the offset of the first.
func drain(t *testing.T, r *Reader) (first int64, pairs []byte) {
	t.Helper()
	if err := r.Drain(func(piece Piece) error {
		if len(pairs) == 0 {
			first = piece.Offset
		}
		for _, b := range piece.Data {
			pairs = append(pairs, piece.Stream, b)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return first, pairs
}

func TestReadersGetWhatWasWrittenFromAnyOffset(t *testing.T) {
	const window = 100
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	writer, follower := NewWriter(dir, window, false), NewReader(dir, 0)
	var written, followed []byte
	for range 500 {
		if random.IntN(20) == 0 { // the writer dies in the middle of a piece
			_, _ = writer.file.Write([]byte{'o', 0, 0, 9, 1, 2}[:random.IntN(7)])
			writer.Close()
			writer = NewWriter(dir, window, false)
		}
		stream, data := "oe"[random.IntN(2)], make([]byte, 1+random.IntN(30))
		for i := range data {
			data[i] = byte(random.Uint32())
			written = append(written, stream, data[i])
		}
		if err := writer.Write(stream, data); err != nil {
			t.Fatal(err)
		}
		size := int64(len(written) / 2)
		_, more := drain(t, follower)
		if followed = append(followed, more...); !bytes.Equal(followed, written) || Size(dir) != size || len(segments(dir)) > 8 {
			t.Fatalf("of %d bytes, the follower has %d and the spool %d, in the segments %v", size, len(followed)/2, Size(dir), segments(dir))
		}
		offset := max(size-1-random.Int64N(5*window), 0)
		first, got := drain(t, NewReader(dir, offset))
		if first < offset || first > max(offset, size-window) || !bytes.Equal(got, written[2*first:]) {
			t.Fatalf("reading %d bytes from %d began at %d, and gave %d", size, offset, first, len(got)/2)
		}
	}
}

func TestALosslessWriterWaitsForItsReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		writer := NewWriter(dir, 10, true)
		go func() {
			for range 20 {
				_ = writer.Write('o', []byte("12345"))
			}
		}()
		for _, step := range []struct {
			do            func()
			size, keptAll int64
		}{{func() {}, 20, 0}, {func() { writer.Take(15) }, 35, 15}, {func() { writer.Take(5) }, 35, 15}, {writer.Hurry, 100, 15}} {
			step.do()
			synctest.Wait()
			if first, _ := drain(t, NewReader(dir, step.keptAll)); writer.Size() != step.size || first != step.keptAll {
				t.Fatalf("it has written %d and keeps from %d; want %+v", writer.Size(), first, step)
			}
		}
	})
}

func TestOutputThatCannotBeStoredLeavesAGap(t *testing.T) {
	dir := t.TempDir() + "/later"
	writer := NewWriter(dir, 10, false)
	if writer.Write('o', []byte("lost")) == nil || os.Mkdir(dir, 0o700) != nil || writer.Write('o', []byte("k")) != nil {
		t.Fatal("only the first write should fail")
	}
	if first, got := drain(t, NewReader(dir, 0)); first != 4 || string(got) != "ok" {
		t.Fatalf("got %q from %d", got, first)
	}
}
