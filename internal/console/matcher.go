package console

import (
	"regexp/syntax"
	"unicode/utf8"
)

// A matcher runs an expression over a line one character at a time. Package regexp cannot be
// suspended, so it would have to keep the line, and read it again for each byte that came.
type matcher struct {
	program *syntax.Prog
	// opens says which characters a match may begin with. Most text is passed over by it.
	opens [utf8.RuneSelf]bool
	// threads are the instructions that follow the previous character, and waiting those that want the next.
	threads, waiting []uint32
	previous         rune
	// visited holds the round in which each instruction was last reached.
	visited []uint64
	round   uint64

	matched, dismissed bool
}

func compile(pattern string) (*matcher, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	m := &matcher{program: program, visited: make([]uint64, len(program.Inst)), threads: []uint32{uint32(program.Start)}}
	matchesEmpty := m.expand(^syntax.EmptyOp(0))
	for r := range m.opens {
		m.consume(rune(r))
		m.opens[r] = matchesEmpty || len(m.threads) > 0
	}
	m.reset()
	return m, nil
}

// reset begins a line.
func (m *matcher) reset() {
	m.threads, m.previous, m.matched, m.dismissed = m.threads[:0], endOfLine, false, false
}

// dismiss ignores the rest of the line.
func (m *matcher) dismiss() { m.matched, m.dismissed = false, true }

// step reports whether the line, with one more character or its end, holds a match that nothing later could undo.
func (m *matcher) step(r rune) bool {
	previous := m.previous
	m.previous = r
	if m.matched || m.dismissed || len(m.threads) == 0 && r >= 0 && r < utf8.RuneSelf && !m.opens[r] {
		return m.matched
	}
	m.threads = append(m.threads, uint32(m.program.Start))
	if m.matched = m.expand(syntax.EmptyOpContext(previous, r)); !m.matched && r != endOfLine {
		m.consume(r)
		m.matched = m.expand(0) // whether $ or \b holds here is not known yet
	}
	return m.matched
}

// expand fills waiting from threads, given the assertions that hold, and reports whether any thread is at its end.
func (m *matcher) expand(holds syntax.EmptyOp) (matched bool) {
	m.round++
	m.waiting = m.waiting[:0]
	for _, at := range m.threads {
		matched = m.follow(at, holds) || matched
	}
	return matched
}

func (m *matcher) follow(at uint32, holds syntax.EmptyOp) bool {
	if m.visited[at] == m.round {
		return false
	}
	m.visited[at] = m.round
	switch i := &m.program.Inst[at]; i.Op {
	case syntax.InstMatch:
		return true
	case syntax.InstAlt, syntax.InstAltMatch:
		return m.follow(i.Out, holds) || m.follow(i.Arg, holds)
	case syntax.InstCapture, syntax.InstNop:
		return m.follow(i.Out, holds)
	case syntax.InstEmptyWidth:
		return syntax.EmptyOp(i.Arg)&^holds == 0 && m.follow(i.Out, holds)
	case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
		m.waiting = append(m.waiting, at)
	}
	return false
}

func (m *matcher) consume(r rune) {
	m.threads = m.threads[:0]
	for _, at := range m.waiting {
		if i := &m.program.Inst[at]; i.MatchRune(r) {
			m.threads = append(m.threads, i.Out)
		}
	}
}
