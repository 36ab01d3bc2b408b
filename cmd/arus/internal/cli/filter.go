package cli

import (
	"errors"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/filter"
)

// filterFlags are the conditions that a reader and a binding share. Each has
// its own way to give a route pattern.
type filterFlags struct {
	key     []byte // nil for any
	headers []arus.HeaderMatch
	match   *flagval.Value[string]
}

// newFilterFlags declares the flags. scope is appended to their help text, and says what they apply to.
func newFilterFlags(cmd *cobra.Command, scope string) *filterFlags {
	f, flags := new(filterFlags), cmd.Flags()
	keyFlags(flags, "take only records with this `KEY`; "+scope, func(key []byte) error {
		if f.key != nil {
			return errors.New("a filter has one key")
		}
		f.key = key
		return nil
	})
	flags.Func("header", "take only records with this header, as `NAME[=VALUE]`; may be repeated; "+scope, func(s string) error {
		name, value, err := parseHeader(s)
		if err != nil {
			return err
		}
		if name == "" {
			return errors.New("use NAME=VALUE, or NAME for any value")
		}
		f.headers = append(f.headers, arus.HeaderMatch{Name: name, Value: value})
		return nil
	})
	f.match = choiceFlag(cmd, flags, "match", "all", "how many of the --header flags a record must meet", "all", "any")
	return f
}

func (f *filterFlags) given() bool {
	return f.key != nil || len(f.headers) > 0 || f.match.Given() != nil
}

// filter returns the filter that the flags describe. It has no route pattern, which the caller adds.
func (f *filterFlags) filter() (arus.Filter, error) {
	if f.match.Given() != nil && len(f.headers) == 0 {
		return arus.Filter{}, usagef("--match needs --header")
	}
	return arus.Filter{Key: f.key, Headers: f.headers, AnyHeader: f.match.Get() == "any"}, nil
}

// checkFilter refuses a filter that the broker would refuse. Otherwise it returns the canonical form, which is how the
// broker stores the filter.
func checkFilter(m *arusv1.Filter) (*arusv1.Filter, error) {
	canonical, err := filter.Canonical(m)
	if err != nil {
		return nil, usageError{err}
	}
	return canonical, nil
}
