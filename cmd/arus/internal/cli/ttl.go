package cli

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
)

// parseTTL reads a time to live, which may be 0.
func parseTTL(s string) (time.Duration, error) {
	ttl, err := flagval.Duration(s)
	if err == nil && (ttl > batch.MaxTTL || ttl%time.Millisecond != 0) {
		return 0, errors.New("use a whole number of milliseconds, up to 3650d")
	}
	return ttl, err
}

// declareTTLFlag declares --ttl, which gives every record a header.
func (f *produceFlags) declareTTLFlag(flags *pflag.FlagSet) {
	flags.Func("ttl", "groups dead-letter a record that they have not delivered within this `DURATION`", func(s string) error {
		ttl, err := parseTTL(s)
		if err != nil {
			return err
		}
		if ttl == 0 {
			return errors.New("use at least 1ms, or leave the flag out for no expiry")
		}
		f.input.Headers = append(f.input.Headers, arus.Header{Name: names.TTLHeader, Value: strconv.AppendInt(nil, ttl.Milliseconds(), 10)})
		return nil
	})
}

// checkTTL refuses a record whose time to live the broker would refuse.
func checkTTL(r *arus.Record) error {
	for _, h := range r.Headers {
		if h.Name == names.TTLHeader && batch.ParseTTL(h.Value) == 0 {
			return fmt.Errorf("the record %s", batch.BadTTL)
		}
	}
	return nil
}
