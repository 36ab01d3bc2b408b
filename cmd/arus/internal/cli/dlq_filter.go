package cli

import (
	"errors"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// letterFlags are the conditions that the dlq commands share.
type letterFlags struct {
	contents     *arusv1.DeadLetterFilter // the error and the key
	since, until *flagval.Value[arus.Position]
}

func newLetterFlags(cmd *cobra.Command) *letterFlags {
	f, flags := &letterFlags{contents: new(arusv1.DeadLetterFilter)}, cmd.Flags()
	flags.Func("error", "take only dead letters whose error contains `TEXT`, in the same case", func(text string) error {
		if text == "" {
			return errors.New("every error would match; give some text, or leave the flag out")
		}
		err := f.checkError(text)
		f.contents.ErrorForm = &arusv1.DeadLetterFilter_ErrorContains{ErrorContains: text}
		return err
	})
	flags.Func("exact-error", "like --error, but `TEXT` is the whole error", func(text string) error {
		err := f.checkError(text)
		f.contents.ErrorForm = &arusv1.DeadLetterFilter_ErrorEquals{ErrorEquals: text}
		return err
	})
	keyFlags(flags, "take only dead letters with this `KEY`", func(key []byte) error {
		if f.contents.KeyForm != nil {
			return errors.New("a filter has one key")
		}
		f.contents.KeyForm = &arusv1.DeadLetterFilter_KeyBase64{KeyBase64: key}
		return nil
	})
	f.since = positionFlag(cmd, "since", "earliest", "take only those dead-lettered at or after `POS`")
	f.until = positionFlag(cmd, "until", "latest", "take only those dead-lettered before `POS`")
	return f
}

func (f *letterFlags) checkError(text string) error {
	switch {
	case f.contents.ErrorForm != nil:
		return errors.New("a filter has one --error or --exact-error")
	case !utf8.ValidString(text):
		return errors.New("an error is UTF-8 text")
	}
	return nil
}

// filter returns what the flags ask for, or nil if none was given.
func (f *letterFlags) filter() *arusv1.DeadLetterFilter {
	filter := proto.CloneOf(f.contents)
	if since := f.since.Given(); since != nil {
		filter.Since = since.Proto()
	}
	if until := f.until.Given(); until != nil {
		filter.Until = until.Proto()
	}
	if proto.Size(filter) == 0 {
		return nil
	}
	return filter
}
