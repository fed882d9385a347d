package console

import (
	"unicode"
	"unicode/utf8"
)

// endOfLine is also what regexp/syntax takes for the edge of a text.
const endOfLine rune = -1

// A cleaner turns a terminal's bytes into printable characters and ends of lines.
type cleaner struct {
	state escapeState
	// partial is the start of a character.
	partial []byte
}

type escapeState int

const (
	inText escapeState = iota
	afterEscape
	// inShort is ECMA-48's plain escape sequence, inControl its control sequence, and inString a title or the like.
	inShort
	inControl
	inString
)

const (
	bell   = 0x07
	escape = 0x1b
)

func (c *cleaner) feed(b byte, take func(rune)) {
	for c.partial = append(c.partial, b); len(c.partial) > 0 && utf8.FullRune(c.partial); {
		r, size := utf8.DecodeRune(c.partial)
		c.partial = c.partial[:copy(c.partial, c.partial[size:])]
		c.interpret(r, take)
	}
}

func (c *cleaner) interpret(r rune, take func(rune)) {
	switch {
	case r == '\n' || r == '\r':
		// It also ends an escape, so that noise can swallow no more than its own line.
		c.state = inText
		take(endOfLine)
	case r == escape:
		c.state = afterEscape
	case c.state != inText:
		c.state = c.state.after(r)
	case r == '\t':
		take(' ')
	case unicode.IsGraphic(r):
		take(r)
	}
}

func (s escapeState) after(r rune) escapeState {
	switch {
	case s == inString && r != bell:
		return inString
	case s == afterEscape && r == '[':
		return inControl
	case s == afterEscape && (r == ']' || r == 'P' || r == 'X' || r == '^' || r == '_'):
		return inString
	case s == inControl && r < '@':
		return inControl
	case s != inString && r < '0':
		return inShort
	}
	return inText
}
