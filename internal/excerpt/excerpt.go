// Package excerpt keeps the start or the end of a program's output, however much it writes.
package excerpt

import (
	"bytes"
	"strings"
	"sync"
	"unicode"
)

// An Excerpt is a writer that never fails, and can be given as both stdout and stderr.
type Excerpt struct {
	most    int
	keepEnd bool

	mu   sync.Mutex
	kept []byte
	cut  bool
}

// Head returns one that keeps the first bytes.
func Head(most int) *Excerpt { return &Excerpt{most: most} }

// Tail returns one that keeps the last bytes, which is where a log has its failure.
func Tail(most int) *Excerpt { return &Excerpt{most: most, keepEnd: true} }

func (e *Excerpt) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cut = e.cut || len(e.kept)+len(p) > e.most
	if e.keepEnd {
		e.kept = append(e.kept, p[max(len(p)-e.most, 0):]...)
		e.kept = e.kept[max(len(e.kept)-e.most, 0):]
	} else {
		e.kept = append(e.kept, p[:min(len(p), e.most-len(e.kept))]...)
	}
	return len(p), nil
}

// Bytes returns what is kept, which the caller must not change.
func (e *Excerpt) Bytes() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.kept
}

// Cut reports whether more was written than is kept.
func (e *Excerpt) Cut() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cut
}

// Line returns all that is kept as one printable line.
func (e *Excerpt) Line() string { return printable(e.Bytes()) }

// LastLine returns the last line that is not blank, made printable.
func (e *Excerpt) LastLine() string {
	text := bytes.TrimSpace(e.Bytes())
	return printable(text[bytes.LastIndexByte(text, '\n')+1:])
}

func printable(text []byte) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(string(text), "?"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}
