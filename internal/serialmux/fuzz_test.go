package serialmux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/fuzz"
)

func FuzzSkipPastAgreesWithCut(f *testing.F) {
	noise := rapid.SliceOf(fuzz.Text(greeting, greeting[:7], "abab", "ababc", Farewell))
	fuzz.Run(f, 1000, func(t *rapid.T) {
		text, sent := rapid.SampledFrom([]string{greeting, "ababc", "aaa"}).Draw(t, "text"), strings.Join(noise.Draw(t, "noise"), "")
		input := fuzz.Split(t, []byte(sent))
		err := skipPast(input, text)
		rest, _ := io.ReadAll(input)
		if _, want, found := strings.Cut(sent, text); found != (err == nil) || string(rest) != want {
			t.Fatalf("%q is left, %v; want %q", rest, err, want)
		}
	})
}

type readOnly struct {
	io.Reader
	io.WriteCloser
}

// All that a guest sends is passed on unchanged, up to the first frame that opens something. No body is taken for a header.
func FuzzAGuestsFrames(f *testing.F) {
	fuzz.Run(f, 1000, func(t *rapid.T) {
		var sent, want []byte
		refused := false
		for range rapid.IntRange(0, 6).Draw(t, "frames") {
			kind, flags := rapid.ByteRange(0, 4).Draw(t, "type"), rapid.SampledFrom([]uint16{0, 2, 4, 8, 0x100, flagOpen, 0xffff}).Draw(t, "flags")
			length, body := rapid.Uint32().Draw(t, "length"), []byte(nil)
			if kind == typeData {
				body = rapid.SliceOf(rapid.Byte()).Draw(t, "body")
				length = uint32(len(body))
			}
			frame := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16([]byte{0, kind}, flags), 1<<32|uint64(length))
			sent = append(append(sent, frame...), body...)
			if refused = refused || flags&flagOpen != 0; !refused {
				want = bytes.Clone(sent)
			}
		}
		var got bytes.Buffer
		guest := &framed{ReadWriteCloser: readOnly{Reader: fuzz.Split(t, sent)}, check: onlyAnswers}
		_, err := io.CopyBuffer(struct{ io.Writer }{&got}, guest, make([]byte, rapid.IntRange(1, 40).Draw(t, "buffer")))
		if !bytes.Equal(got.Bytes(), want) || errors.Is(err, errUnasked) != refused {
			t.Fatalf("got %x, %v; want %x", got.Bytes(), err, want)
		}
	})
}
