package simulate

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostler/hostler/api"
)

const maxTableSize = 256 * api.MiB

// A record is one row of a table. It keeps its first fault.
type record struct {
	line    int
	columns map[string]int
	fields  []string
	err     error
}

func (r *record) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// text returns "" for a column that the table lacks.
func (r *record) text(column string) string {
	if at, found := r.columns[column]; found {
		return r.fields[at]
	}
	return ""
}

// number takes 8.0 for 8, as data frames write it. It refuses 8.000, which may be eight thousand.
func (r *record) number(column string, least, most int64) int64 {
	text := r.text(column)
	number, err := strconv.ParseFloat(text, 64)
	_, decimals, _ := strings.Cut(text, ".")
	switch {
	case err != nil || number != math.Trunc(number) || decimals == "000":
		r.fail("%s: %.60q is not a whole number; write it in digits alone, like 8000", column, text)
	case number < float64(least) || number > float64(most):
		r.fail("%s: %.60s is out of range; use %d to %d", column, text, least, most)
	default:
		return int64(number)
	}
	return 0
}

// readTable calls visit for each row below the header, which must have the required columns. Errors call the file name.
func readTable(input io.Reader, name string, required []string, visit func(*record)) error {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(unicode.UTF8.NewDecoder())), int64(maxTableSize)+1))
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	if len(text) > int(maxTableSize) {
		return fmt.Errorf("%s is over the limit of %s; use a part of it", name, maxTableSize)
	}
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	reader, header, err := findHeader(text, required)
	if err != nil {
		return fmt.Errorf("%s:%d: %w", name, header.line, err)
	}
	for rows := 0; ; {
		row := next(reader)
		switch blank := func(fields []string) bool { return strings.Join(fields, "") == "" }; {
		case errors.Is(row.err, io.EOF) && rows == 0:
			return fmt.Errorf("%s:%d: no row follows the header; add some", name, header.line)
		case errors.Is(row.err, io.EOF):
			return nil
		case row.err != nil:
		case blank(row.fields):
			continue
		case len(row.fields) < len(header.fields) || !blank(row.fields[len(header.fields):]):
			row.fail("the row has %d fields, and the header %d; give one for each column", len(row.fields), len(header.fields))
		default:
			row.columns, rows = header.columns, rows+1
			visit(&row)
		}
		if row.err != nil {
			return fmt.Errorf("%s:%d: %w", name, row.line, row.err)
		}
	}
}

func next(reader *csv.Reader) (row record) {
	row.fields, row.err = reader.Read()
	if fault, ok := errors.AsType[*csv.ParseError](row.err); ok {
		row.line, row.err = fault.StartLine, fmt.Errorf("%w; put quotes around a whole field, and double those inside it", fault.Err)
	} else if row.err == nil {
		row.line, _ = reader.FieldPos(0)
	}
	for i, field := range row.fields {
		row.fields[i] = strings.TrimSpace(field)
	}
	return row
}

// findHeader takes the separator and the early row that give most of the required columns, so a title may stand above.
func findHeader(text []byte, required []string) (*csv.Reader, record, error) {
	const earlyRows = 20
	nearest, lacking := record{line: 1}, required
	for _, separator := range ",;\t|" {
		reader := csv.NewReader(bytes.NewReader(text))
		reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
		for range earlyRows {
			row := next(reader)
			for len(row.fields) > 0 && row.fields[len(row.fields)-1] == "" {
				row.fields = row.fields[:len(row.fields)-1]
			}
			row.columns = map[string]int{}
			for at, field := range row.fields {
				column := strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(field))
				if _, twice := row.columns[column]; twice && column != "" {
					row.fail("the column %.60q is there twice; remove one", column)
				}
				row.columns[column] = at
			}
			missing := slices.DeleteFunc(slices.Clone(required), func(column string) bool { _, found := row.columns[column]; return found })
			if len(missing) == 0 {
				return reader, row, row.err
			} else if len(missing) < len(lacking) {
				nearest, lacking = row, missing
			}
		}
	}
	return nil, nearest, fmt.Errorf("the header lacks %s; it needs the columns %s", strings.Join(lacking, ", "), strings.Join(required, ", "))
}
