package buildah

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// An instruction is one of a Dockerfile, with its continued lines joined, and without comments and here-documents.
type instruction struct {
	// start is where its first line begins in the text.
	start int
	// keyword is in upper case, and words are what follows it.
	keyword string
	words   []string
}

// instructions splits a Dockerfile. It refuses nothing, since buildah will.
func instructions(text string) (all []instruction) {
	lines := slices.Collect(strings.Lines(strings.TrimPrefix(text, "\ufeff")))
	starts, start := make([]int, len(lines)), len(text)
	for i, line := range slices.Backward(lines) {
		start -= len(line)
		starts[i], lines[i] = start, strings.TrimRight(line, "\r\n")
	}
	escape := escapeOf(lines)
	for i := 0; i < len(lines); {
		if saysNothing(lines[i]) {
			i++
			continue
		}
		start, joined := starts[i], ""
		for continued := true; continued && i < len(lines); i++ {
			if !saysNothing(lines[i]) {
				var part string
				part, continued = strings.CutSuffix(strings.TrimRight(lines[i], " \t"), escape)
				joined += part
			}
		}
		i += hereDocumentLines(joined, lines[i:])
		if words := strings.Fields(joined); len(words) > 0 {
			all = append(all, instruction{start, strings.ToUpper(words[0]), words[1:]})
		}
	}
	return all
}

func saysNothing(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

// escapeOf returns what continues a line. A directive may change that, but only among those with which the file begins.
func escapeOf(lines []string) string {
	for _, line := range lines {
		name, value, _ := strings.Cut(strings.ToLower(strings.Join(strings.Fields(line), "")), "=")
		if name == "#escape" && value == "`" {
			return value
		}
		if name != "#syntax" && name != "#check" {
			break
		}
	}
	return `\`
}

// opener matches what opens a here-document, with its dash and its last line. It also matches what is quoted, to pass over that.
var opener = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\s\d*<<(-?)\s*["']?([^\s"'<]+)["']?|\\.|'[^']*'|"(?:\\.|[^"\\])*"`)
})

// hereDocumentLines returns how many of the lines after an instruction are its here-documents.
// One that never ends is taken for something else, such as a shift in arithmetic.
func hereDocumentLines(joined string, after []string) (count int) {
	for _, match := range opener().FindAllStringSubmatch(joined, -1) {
		if indented, last := match[1] != "", match[2]; last != "" {
			count += 1 + slices.IndexFunc(after[count:], func(line string) bool { return line == last || indented && strings.TrimLeft(line, "\t") == last })
		}
	}
	return count
}
