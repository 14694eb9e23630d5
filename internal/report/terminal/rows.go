package terminal

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// Rows writes the result of a query as it comes. Values are those that JSON can hold.
type Rows interface {
	Header(names []string) error
	Row(values []any) error
	// Close writes what is left.
	Close() error
}

// cellText is a value as text, and whether it is a number.
func cellText(value any) (text string, number bool) {
	if text, ok := value.(string); ok {
		return text, false
	}
	encoded, _ := json.Marshal(value) // The values are those that JSON can hold.
	return string(encoded), encoded[0] == '-' || '0' <= encoded[0] && encoded[0] <= '9'
}

// tableRows is how many rows share a header and column widths, and so are held at once.
const tableRows = 10_000

type table struct {
	w     io.Writer
	style Style
	names []string
	align []byte
	rows  [][]string
	// written says that the header and all rows so far are out.
	written bool
}

// NewTable returns Rows for a person to read.
func NewTable(w io.Writer, style Style) Rows { return &table{w: w, style: style} }

func (t *table) Header(names []string) error {
	t.names, t.align = names, []byte(strings.Repeat("l", len(names)))
	return nil
}

func (t *table) Row(values []any) error {
	row := make([]string, len(values))
	for i, value := range values {
		var number bool
		row[i], number = cellText(value)
		if number {
			t.align[i] = 'r'
		} else if value == nil {
			row[i] = "NULL"
		}
	}
	t.rows = append(t.rows, row)
	t.written = false
	if len(t.rows) == tableRows {
		return t.Close()
	}
	return nil
}

func (t *table) Close() error {
	if t.written {
		return nil
	}
	p := &page{style: t.style}
	p.table(0, string(t.align), t.names, t.rows)
	t.rows = t.rows[:0]
	t.written = true
	return p.writeTo(t.w)
}

type csvRows struct{ w *csv.Writer }

// NewCSV returns Rows that are safe to open in a spreadsheet: text that would
// be taken for a formula gets an apostrophe in front. What is piped or saved
// reaches a terminal sooner or later, so control characters are escaped, but for tabs and line ends.
func NewCSV(w io.Writer) Rows { return csvRows{csv.NewWriter(w)} }

var withinLine = regexp.MustCompile(`[^\t\n]+`)

func (c csvRows) Header(names []string) error {
	values := make([]any, len(names))
	for i, name := range names {
		values[i] = name
	}
	return c.Row(values)
}

func (c csvRows) Row(values []any) error {
	row := make([]string, len(values))
	for i, value := range values {
		if value == nil {
			continue
		}
		text, number := cellText(value)
		if !number && (strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 || strings.IndexAny(text, "\t\r") == 0) {
			text = "'" + text
		}
		row[i] = Clean(text)
		if row[i] != text {
			row[i] = withinLine.ReplaceAllStringFunc(strings.ReplaceAll(text, "\r\n", "\n"), Clean)
		}
	}
	return c.w.Write(row)
}

func (c csvRows) Close() error {
	c.w.Flush()
	return c.w.Error()
}

type jsonRows struct {
	w    *bufio.Writer
	keys [][]byte
	rows int
}

// NewJSON returns Rows that make one array of objects, with the keys in the columns' order.
func NewJSON(w io.Writer) Rows { return &jsonRows{w: bufio.NewWriter(w)} }

func (j *jsonRows) Header(names []string) error {
	taken := map[string]bool{}
	for _, name := range names {
		key := name
		for n := 1; taken[key]; n++ {
			key = fmt.Sprintf("%s_%d", name, n)
		}
		taken[key] = true
		encoded, _ := json.Marshal(key) // Any string can be encoded.
		j.keys = append(j.keys, encoded)
	}
	return j.w.WriteByte('[')
}

func (j *jsonRows) Row(values []any) error {
	line := []byte(",\n  {")
	j.rows++
	if j.rows == 1 {
		line = line[1:]
	}
	for i, value := range values {
		encoded, err := json.Marshal(value)
		if err != nil {
			return err
		}
		if i > 0 {
			line = append(line, ", "...)
		}
		line = append(append(append(line, j.keys[i]...), ": "...), encoded...)
	}
	_, err := j.w.Write(CleanJSON(append(line, '}')))
	return err
}

func (j *jsonRows) Close() error {
	if j.rows > 0 {
		fmt.Fprintln(j.w)
	}
	fmt.Fprintln(j.w, "]")
	return j.w.Flush()
}
