// Package flagval parses the values that flags take: sizes, durations, positions and choices. A bad value is refused
// while flags are parsed, before any command has begun. Of this module it calls only input and the Go client.
package flagval

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/arusmq/arus/internal/input"
)

// A Value is a flag of type T that knows whether it was given.
type Value[T any] struct {
	kind  string
	parse func(string) (T, error)
	text  string
	value T
	given bool
}

// New returns a flag value. kind is its placeholder in help, such as SIZE. fallback is its default, which must parse
// unless it is empty.
func New[T any](kind, fallback string, parse func(string) (T, error)) *Value[T] {
	v := &Value[T]{kind: kind, parse: parse}
	if fallback != "" {
		if err := v.Set(fallback); err != nil {
			panic(fmt.Sprintf("flagval: the default %q: %v", fallback, err))
		}
		v.given = false
	}
	return v
}

// Set parses s.
func (v *Value[T]) Set(s string) error {
	value, err := v.parse(s)
	if err == nil {
		v.text, v.value, v.given = s, value, true
	}
	return err
}

// String returns the value as it was written.
func (v *Value[T]) String() string { return v.text }

// Type names the kind of value in help.
func (v *Value[T]) Type() string { return v.kind }

// Get returns the value, or the default.
func (v *Value[T]) Get() T { return v.value }

// Given returns the value, or nil if the flag was not given.
func (v *Value[T]) Given() *T {
	if !v.given {
		return nil
	}
	return &v.value
}

// A List is a flag that can be repeated, or given several values with commas.
type List struct{ Items []string }

// Set adds the values in s.
func (l *List) Set(s string) error {
	items, err := Items(s)
	l.Items = append(l.Items, items...)
	return err
}

// String returns the values with commas.
func (l *List) String() string { return strings.Join(l.Items, ",") }

// Type names the kind of value.
func (*List) Type() string { return "list" }

// synonyms are other spellings of the words that flags take.
var synonyms = map[string]string{"warning": "warn", "ndjson": "jsonl"}

// OneOf returns a parser that takes only these words, in any case.
func OneOf(choices ...string) func(string) (string, error) {
	return func(s string) (string, error) {
		word := input.Words(s)
		word = cmp.Or(synonyms[word], word)
		if !slices.Contains(choices, word) {
			return "", fmt.Errorf("use one of %s", strings.Join(choices, ", "))
		}
		return word, nil
	}
}

// AtLeast returns a parser of whole numbers from least up. They are decimal
// even with a leading zero.
func AtLeast[T int32 | int64](least T) func(string) (T, error) {
	return func(s string) (T, error) {
		n, err := strconv.ParseInt(input.Trim(s), 10, 64)
		switch {
		case errors.Is(err, strconv.ErrRange) || int64(T(n)) != n:
			return 0, errors.New("the number is out of range")
		case err != nil || T(n) < least:
			return 0, fmt.Errorf("use a whole number from %d up, in digits only", least)
		}
		return T(n), nil
	}
}

// Between is AtLeast with an upper limit.
func Between(least, most int) func(string) (int, error) {
	return func(s string) (int, error) {
		n, err := strconv.Atoi(input.Trim(s))
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("use a whole number from %d to %d, in digits only", least, most)
		}
		return n, nil
	}
}

// Size parses a number of bytes such as 4096, 64KiB or 1.5GB.
func Size[T int32 | int64](s string) (T, error) {
	s = strings.TrimSuffix(input.Words(s), "bytes")
	n, err := humanize.ParseBytes(s)
	// The library ignores commas, so it would read 1,5GiB as 15GiB. It also drops fractions of a byte, so it would read
	// 64.000 as 64 and 0.5 as 0.
	partOfByte := strings.Contains(s, ".") && (n == 0 || !strings.ContainsAny(s, "kmgtpe"))
	if err != nil || strings.Contains(s, ",") || partOfByte {
		return 0, errors.New("use a size such as 4096, 64KiB or 1.5GiB, with no commas")
	}
	if n > math.MaxInt64 || int64(T(n)) != int64(n) {
		return 0, errors.New("the size is out of range")
	}
	return T(n), nil
}
