package blueprint

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// syntaxAdvice turns the parser's messages into something to do.
var syntaxAdvice = []struct{ fragment, advice string }{
	{"mapping values are not allowed", `check the indentation, and quote a value that contains ": "`},
	{"unknown anchor '.", `quote a host name that starts with *, like "*.example.com"`},
	{"unknown anchor", "define it above with &name, or quote a value that starts with *"},
	{"cannot start any token", "quote a value that starts with this character"},
	{"expected ','", "close the bracket, or add the missing comma"},
	{"end of stream", "close the quotation"},
	{"escape", "write a backslash as \\\\, or use single quotes"},
	{"", "check the indentation, quotes and brackets here and on the line above"},
}

func (d *decoder) failSyntax(text []byte, err error) {
	var failure *yaml.LoadError
	if !errors.As(err, &failure) {
		d.failAt(1, 1, err.Error())
		return
	}
	line, column := max(failure.Mark.Line, 1), max(failure.Mark.Column, 1)
	if failure.Mark.Line == 0 {
		line, column = position(text, min(failure.Mark.Index, len(text)))
	}
	message := failure.Message
	if start := failure.ContextMark.Line; start > 0 && start != line {
		message += fmt.Sprintf(" (%s that starts on line %d)", failure.ContextMsg, start)
	}
	if at, cause := strayText(text, failure); cause != "" {
		line, column = position(text, at)
		d.failAt(line, column, cause)
		return
	}
	for _, known := range syntaxAdvice {
		if strings.Contains(failure.Message, known.fragment) {
			d.failAt(line, column, message+"; "+known.advice)
			return
		}
	}
}

const foreignComment = "neither YAML nor JSON has comments that start with a slash; remove it, or start it with #"

// strays lists what editors and web pages leave in a file, and the parser's
// messages do not name. Each pattern's group is what comes before the stray.
var strays = []struct{ pattern, repair, cause string }{
	{"(?m)(^)```", "#", "the line is a Markdown code fence; remove it"},
	{`(?m)(^[ \t]*)/[/*]`, "#", foreignComment},
	{`(?m)(^ *|:)\x{a0}`, " ", "this is a no-break space; replace it with a plain one"},
	{`(?m)(^ *)\t`, " ", "the line is indented with a tab; YAML takes only spaces"},
}

// strayText returns the offset of a stray that caused a syntax error, perhaps
// lines later. Strays are harmless in quoted text, so one is blamed only if the
// error goes away with it.
func strayText(text []byte, failure *yaml.LoadError) (at int, cause string) {
	lines := bytes.SplitAfterN(text, []byte("\n"), failure.Mark.Line+1)
	before := bytes.Join(lines[:min(failure.Mark.Line, len(lines))], nil)
	for _, stray := range strays {
		pattern := regexp.MustCompile(stray.pattern)
		matches := pattern.FindAllSubmatchIndex(before, -1)
		if matches == nil {
			continue
		}
		err := yaml.Unmarshal(pattern.ReplaceAll(text, []byte("${1}"+stray.repair)), new(yaml.Node))
		if still, ok := errors.AsType[*yaml.LoadError](err); !ok || still.Mark.Line != failure.Mark.Line || still.Message != failure.Message {
			return matches[len(matches)-1][3], stray.cause
		}
	}
	return 0, ""
}
