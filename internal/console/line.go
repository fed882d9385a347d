package console

import (
	"strings"
	"unicode/utf8"
)

// longestLine is in bytes.
const longestLine = 200

// A line keeps both ends of a text of any length.
type line struct{ first, last []byte }

func (l *line) empty() bool { return len(l.first) == 0 }
func (l *line) clear()      { l.first, l.last = l.first[:0], l.last[:0] }

func (l *line) add(r rune) {
	if len(l.first) < longestLine {
		l.first = utf8.AppendRune(l.first, r)
	}
	if len(l.last) > 2*longestLine {
		l.last = append(l.last[:0], l.last[len(l.last)-longestLine:]...)
	}
	l.last = utf8.AppendRune(l.last, r)
}

func (l *line) start() string { return whole(l.first[:min(len(l.first), longestLine)]) }
func (l *line) end() string   { return whole(l.last[max(0, len(l.last)-longestLine):]) }

// whole drops a character that was cut, and spaces at the end.
func whole(text []byte) string { return strings.TrimRight(strings.ToValidUTF8(string(text), ""), " ") }
