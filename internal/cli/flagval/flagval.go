// Package flagval parses the values that flags take: sizes, durations,
// positions and choices. A bad value is refused while flags are parsed, before
// any command has begun.
package flagval

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// A Value is a flag of type T that knows whether it was given.
type Value[T any] struct {
	kind  string
	parse func(string) (T, error)
	text  string
	value T
	given bool
}

// New returns a flag that help calls kind. Its default, if not empty, must parse.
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
	for item := range strings.SplitSeq(s, ",") {
		l.Items = append(l.Items, strings.TrimSpace(item))
	}
	return nil
}

// String returns the values with commas.
func (l *List) String() string { return strings.Join(l.Items, ",") }

// Type names the kind of value.
func (*List) Type() string { return "list" }

// OneOf returns a parser that takes only these words.
func OneOf(choices ...string) func(string) (string, error) {
	return func(s string) (string, error) {
		if !slices.Contains(choices, s) {
			return "", fmt.Errorf("use one of %s", strings.Join(choices, ", "))
		}
		return s, nil
	}
}

// AtLeast returns a parser of whole numbers from least up. They are decimal
// even with a leading zero.
func AtLeast[T int32 | int64](least T) func(string) (T, error) {
	return func(s string) (T, error) {
		n, err := strconv.ParseInt(s, 10, 64)
		switch {
		case errors.Is(err, strconv.ErrRange) || int64(T(n)) != n:
			return 0, errors.New("the number is out of range")
		case err != nil || T(n) < least:
			return 0, fmt.Errorf("use a whole number from %d up", least)
		}
		return T(n), nil
	}
}

// Between is AtLeast with an upper limit.
func Between(least, most int) func(string) (int, error) {
	return func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("use a whole number from %d to %d", least, most)
		}
		return n, nil
	}
}

// Bool parses true or false.
func Bool(s string) (bool, error) {
	b, err := strconv.ParseBool(s)
	if err != nil {
		return false, errors.New("use true or false")
	}
	return b, nil
}

// Size parses a number of bytes such as 4096, 64KiB or 1.5GB.
func Size[T int32 | int64](s string) (T, error) {
	n, err := humanize.ParseBytes(s)
	// The library drops commas, which would make 1,5GiB fifteen.
	// It also drops part of a byte, which would make 64.000 sixty-four and 0.5 nothing.
	partOfByte := strings.Contains(s, ".") && (n == 0 || !strings.ContainsAny(strings.ToLower(s), "kmgtpe"))
	if err != nil || strings.Contains(s, ",") || partOfByte {
		return 0, errors.New("use a size such as 4096, 64KiB or 1.5GiB")
	}
	if n > math.MaxInt64 || int64(T(n)) != int64(n) {
		return 0, errors.New("the size is out of range")
	}
	return T(n), nil
}

const day = 24 * time.Hour

var leadingDays = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?)d(.*)$`)

// Duration parses what time.ParseDuration does, and days: 7d, 1d12h. It is never negative.
func Duration(s string) (time.Duration, error) {
	invalid := errors.New("use a duration such as 500ms, 90s, 2h or 7d")
	days, rest := "0", s
	if m := leadingDays.FindStringSubmatch(s); m != nil {
		days, rest = m[1], "0h"+m[2]
	}
	hourPerDay, daysErr := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	switch {
	case daysErr != nil || err != nil || d < 0:
		return 0, invalid
	case hourPerDay > (math.MaxInt64-d)/24:
		return 0, errors.New("the duration is out of range")
	}
	return 24*hourPerDay + d, nil
}

// PositiveDuration is Duration for settings that cannot be zero.
func PositiveDuration(s string) (time.Duration, error) {
	d, err := Duration(s)
	if err == nil && d == 0 {
		return 0, errors.New("use a duration above zero")
	}
	return d, err
}

// FormatDuration writes d as Duration reads it, with no unit that is zero.
func FormatDuration(d time.Duration) string {
	var text string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			text += fmt.Sprintf("%d%s", d/unit.size, unit.name)
			d %= unit.size
		}
	}
	if d > 0 || text == "" {
		text += d.String()
	}
	return text
}

// NotEmpty takes any text but none, which is usually a shell variable that was not set.
func NotEmpty(s string) (string, error) {
	if s == "" {
		return "", errors.New("it cannot be empty")
	}
	return s, nil
}
