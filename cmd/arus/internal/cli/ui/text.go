// Package ui writes output for people: tables, questions and progress. It owns stderr, and of this module calls only
// input.
package ui

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Escape makes s one line of visible text. Whatever could move a terminal's
// cursor or reorder the line is written as in Go: \n, \x1b, \u202e.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || n > 1) {
			b.WriteString(s[:n])
		} else {
			quoted := strconv.Quote(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[n:]
	}
	return b.String()
}

// Clip shortens s to about n characters.
func Clip(s string, n int) string {
	for i := range s {
		n--
		if n < 0 {
			return s[:i] + "…"
		}
	}
	return s
}

// Count returns "1 record" or "1,200 records".
func Count[T int | int32 | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// Bytes returns a size such as "1.5 GiB".
func Bytes[T int | int32 | int64](n T) string { return humanize.IBytes(uint64(n)) }

// A Table aligns rows in columns. It holds its rows until Flush.
type Table struct {
	columns *tabwriter.Writer
	out     *bufio.Writer
}

// NewTable begins a table, under a row of titles if there are any.
func NewTable(w io.Writer, titles ...any) *Table {
	out := bufio.NewWriter(w)
	t := &Table{columns: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), out: out}
	if len(titles) > 0 {
		t.Row(titles...)
	}
	return t
}

// Row adds a row. Cells are escaped, and an empty one shows as a dash. A row of
// no cells is a blank line, after which the columns begin anew.
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = Escape(fmt.Sprint(cell))
		if texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.columns, strings.Join(texts, "\t"))
}

// Flush writes the rows so far.
func (t *Table) Flush() error {
	if err := t.columns.Flush(); err != nil {
		return err
	}
	return t.out.Flush()
}
