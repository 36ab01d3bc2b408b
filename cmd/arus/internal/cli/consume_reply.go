package cli

import (
	"context"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/shell"
)

// joinReplying joins the group as a member that sends each command's output to the caller of its request.
func (m *member) joinReplying(ctx context.Context, client *arus.Client, config arus.ConsumerConfig) (*arus.Consumer, error) {
	command := shell.New(m.exec.Get(), m.stdout, m.console)
	return client.NewReplyingConsumer(ctx, config, func(ctx context.Context, r *arus.Record) (*arus.Record, error) {
		var printed []byte
		err := m.handle(ctx, r, m.stoppable(func(ctx context.Context, r *arus.Record) (err error) {
			printed, err = command.Output(ctx, r)
			return err
		}))
		return &arus.Record{Value: outputValue(r.Value, printed)}, err
	})
}
