package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// tableRows is how many rows are buffered and aligned together.
const tableRows = 1000

// A listing says how to print a list of any length, either as a table or as one JSON object per line.
type listing[T any] struct {
	titles []any
	row    func(T) []any
	object func(T) any
	empty  string // what a person is told in place of a table with no rows
}

func (l listing[T]) print(a *app, items iter.Seq2[T, error]) error {
	if a.json() {
		return l.printJSON(a.stdout, items)
	}
	return l.printTable(a.stdout, a.console, items)
}

func (l listing[T]) printTable(w, remarks io.Writer, items iter.Seq2[T, error]) error {
	table, rows := ui.NewTable(w, l.titles...), 0
	for item, err := range items {
		if err != nil {
			if rows > 0 {
				return cmp.Or(err, table.Flush())
			}
			return err
		}
		table.Row(l.row(item)...)
		rows++
		if rows%tableRows == 0 {
			if err := table.Flush(); err != nil {
				return err
			}
		}
	}
	if rows == 0 {
		fmt.Fprintln(remarks, l.empty)
		return nil
	}
	return table.Flush()
}

func (l listing[T]) printJSON(w io.Writer, items iter.Seq2[T, error]) error {
	out := bufio.NewWriter(w)
	encoder := recordio.NewEncoder(out)
	for item, err := range items {
		if err == nil {
			err = encoder.Encode(l.object(item))
		}
		if err != nil {
			return cmp.Or(err, out.Flush())
		}
	}
	return out.Flush()
}

// each turns a slice into the iterator that a listing takes.
func each[T any](items []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

// mapped converts each item. The result is never nil, so that JSON has an empty list and not null.
func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func seconds(d *durationpb.Duration) float64 { return d.AsDuration().Seconds() }

func age(d *durationpb.Duration) string {
	return flagval.FormatDuration(d.AsDuration().Round(time.Second))
}

// messageOf is an error for JSON: its message, or null.
func messageOf(err *arusv1.Error) *string {
	if err == nil {
		return nil
	}
	return &err.Message
}
