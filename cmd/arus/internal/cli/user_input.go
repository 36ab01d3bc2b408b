package cli

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/internal/input"
)

// acceptLenientFlags makes the flags of cmd and of all commands below it take yes and no, and ignore invisible
// characters after their names, as in a script with CRLF line endings.
func acceptLenientFlags(cmd *cobra.Command) {
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(input.Trim(name))
	})
	flagval.AcceptYesAndNo(cmd.Flags())
	flagval.AcceptYesAndNo(cmd.PersistentFlags())
	for _, child := range cmd.Commands() {
		acceptLenientFlags(child)
	}
}

// parseArgument cleans a positional argument. Its name in the usage line says whether it is a path.
func parseArgument(name, text string) (string, error) {
	if input.Trim(text) == "" {
		return "", fmt.Errorf("%s is empty", name)
	}
	parse := input.Clean
	if name == "FILE" || name == "DIR" {
		parse = input.Path
	}
	value, err := parse(text)
	if err != nil {
		return "", fmt.Errorf("%s %.64q: %w", name, text, err)
	}
	return value, nil
}

// unexpectedArgument returns the error for a surplus argument, with the likely cause if there is one.
func unexpectedArgument(text string) error {
	_, notBool := input.Bool(text)
	switch {
	case strings.IndexAny(text, "–—−") == 0:
		return fmt.Errorf("unexpected argument %.64q; it begins with a long dash, and a flag begins with two hyphens", text)
	case notBool == nil && len(text) > 1:
		return fmt.Errorf("unexpected argument %q; to give a switch a value, write --flag=%[1]s", text)
	}
	return fmt.Errorf("unexpected argument %.64q", text)
}

// keyFlags declares --key, and --key-base64 for a key that cannot be typed. Both pass their key to set.
func keyFlags(flags *pflag.FlagSet, usage string, set func(key []byte) error) {
	flags.Func("key", usage, func(s string) error {
		key, err := input.Key([]byte(s))
		if err != nil {
			return fmt.Errorf("%w, or use --key-base64 to keep it", err)
		}
		return set(key)
	})
	flags.Func("key-base64", "like --key, with the key's exact bytes in `BASE64`", func(s string) error {
		key, err := base64.StdEncoding.DecodeString(input.Trim(s))
		if err != nil {
			return errors.New("use standard base64, with its padding")
		}
		return set(key)
	})
}

// recordFlags declares the flags that give records a key, headers and a route.
func recordFlags(flags *pflag.FlagSet, options *recordio.Options, keyUsage, headerUsage, routeUsage string) {
	keyFlags(flags, keyUsage, func(key []byte) error {
		options.Key = key
		return nil
	})
	flags.Func("header", headerUsage, func(s string) error {
		name, value, err := parseHeader(s)
		if err != nil {
			return err
		}
		if name == "" || value == nil {
			return errors.New("use NAME=VALUE")
		}
		options.Headers = append(options.Headers, arus.Header{Name: name, Value: value})
		return nil
	})
	flags.Func("route", routeUsage, func(s string) (err error) {
		options.Route, err = input.Clean(s)
		return err
	})
}

// parseHeader splits NAME=VALUE. The value is nil if there is no equals sign. The value is kept as it is, except for a
// trailing CR, which comes from a script or a file with CRLF line endings.
func parseHeader(s string) (name string, value []byte, err error) {
	name, text, hasValue := strings.Cut(s, "=")
	name, err = input.Clean(name)
	if hasValue {
		value = []byte(strings.TrimSuffix(text, "\r"))
	}
	return name, value, err
}

// sayTimesInUTC tells a user whose clock is not on UTC how each date or time in the flags was interpreted. It skips
// times in RFC 3339, which always state their zone.
func (a *app) sayTimesInUTC(flags *pflag.FlagSet) {
	flags.Visit(func(flag *pflag.Flag) {
		text := flag.Value.String()
		if flag.Value.Type() != "POS" {
			return
		}
		t, err := input.Time(text)
		if err != nil {
			return
		}
		_, notRFC3339 := time.Parse(time.RFC3339, text)
		_, localOffset := t.Local().Zone()
		if notRFC3339 != nil && localOffset != 0 {
			a.console.Say("--%s is %s UTC, which is %s here.", flag.Name, t.UTC().Format(time.DateTime), t.Local().Format(time.DateTime+" -07:00"))
		}
	})
}
