package cli

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"unicode/utf8"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/shell"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// An outputError is why a command's output cannot be stored. It fails the record, as a non-zero exit does.
type outputError struct{ error }

func (e outputError) Unwrap() error { return e.error }

// checkNoLoop refuses a --to whose every record the member would read, since each output would then be an input for ever.
// group is nil if it does not exist yet.
func (m *member) checkNoLoop(group *arusv1.Group) error {
	to := m.to.Get()
	if !slices.Contains(m.topicsIn(group), to) {
		return nil
	}
	bindings := slices.DeleteFunc(slices.Clone(group.GetBindings()), func(b *arusv1.Binding) bool { return b.GetTopic() != to })
	if len(bindings) > 0 && !slices.ContainsFunc(bindings, func(b *arusv1.Binding) bool { return b.GetFilter() == nil }) {
		return nil
	}
	return usagef("--to names %s, which this member reads, so it would run the command on its own output; choose another topic", to)
}

// joinForwarding joins the group as a member that sends each command's output to the topic of --to, exactly once.
func (m *member) joinForwarding(ctx context.Context, client *arus.Client, config arus.ConsumerConfig) (*arus.Consumer, error) {
	command := shell.New(m.exec.Get(), m.stdout, m.console)
	output := arus.TransactionalProducerConfig{ProducerConfig: arus.ProducerConfig{Topic: m.to.Get()}}
	return client.NewExactlyOnceConsumer(ctx, config, output, func(ctx context.Context, r *arus.Record, out *arus.Output) error {
		return m.handle(ctx, r, m.stoppable(func(ctx context.Context, r *arus.Record) error {
			printed, err := command.Output(ctx, r)
			if err != nil || len(printed) == 0 {
				return err
			}
			err = out.Send(ctx, &arus.Record{Key: r.Key, Value: outputValue(r.Value, printed)})
			if err != nil && ctx.Err() == nil {
				return outputError{err}
			}
			return cmp.Or(ctx.Err(), err)
		}))
	})
}

// outputValue returns what a command printed, without the newline that most commands end their text with. The newline
// stays if it is data: if the input ended with one too, or the output is not text.
func outputValue(input, printed []byte) []byte {
	newline := []byte("\n")
	if bytes.HasSuffix(input, newline) || !utf8.Valid(printed) || bytes.IndexByte(printed, 0) >= 0 {
		return printed
	}
	return bytes.TrimSuffix(printed, newline)
}
