package broker

import (
	"context"

	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/auth"
)

// A Session is one consumer's stream of records from many partitions. consume.proto describes its commands and events.
type Session struct {
	*delivery.Session
	broker *Broker
}

// OpenSession begins the session of a group's member or of a reader. It ends with ctx at the latest. The caller must
// Run it.
func (b *Broker) OpenSession(ctx context.Context, memory delivery.Memory, open *arusv1.Open) (Session, error) {
	caller := auth.CallerOf(ctx)
	if err := mayOpen(caller, open); err != nil {
		return Session{}, err
	}
	session, err := b.consumers.Open(ctx, consumerOf(caller, memory), open)
	return Session{session, b}, err
}

// mayOpen checks the topics and the group that a session asks for. The session itself applies forced filters, and
// checks any other topics that its group assigns to it.
func mayOpen(caller *auth.Caller, open *arusv1.Open) error {
	for _, source := range open.GetRead().GetSources() {
		if err := caller.OnTopic(auth.Consume, source.GetTopic()); err != nil {
			return err
		}
	}
	if join := open.GetJoin(); join != nil {
		if err := caller.OnGroup(auth.Consume, join.GetGroup()); err != nil {
			return err
		}
		for _, topic := range join.GetTopics() {
			if err := caller.ReadsAll(topic); err != nil {
				return err
			}
		}
	}
	return caller.OnSomeTopic(auth.Consume)
}

// Run sends the session's events until it ends, as delivery.Session.Run does, and counts the records in them.
func (s Session) Run(send func(event *arusv1.Event, more bool) error) error {
	return s.Session.Run(func(event *arusv1.Event, more bool) error {
		if d := event.GetDelivery(); d != nil {
			s.broker.countBatches(d.GetTopic(), wire.Batches(d))
		}
		return send(event, more)
	})
}

// Submit carries out one request's commands in order. Their replies come as events.
func (s Session) Submit(commands []*arusv1.Command) error {
	if err := checkCommands(commands); err != nil {
		return err
	}
	for _, command := range commands {
		s.DoAndReply(command)
	}
	return nil
}

// Control gives commands to a session that the caller opened, on whichever broker has it, and returns their replies.
func (b *Broker) Control(ctx context.Context, sessionID string, commands []*arusv1.Command) ([]*arusv1.Reply, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnSomeTopic(auth.Consume); err != nil {
		return nil, err
	}
	if err := checkCommands(commands); err != nil {
		return nil, err
	}
	return b.consumers.Control(ctx, caller.Name, sessionID, commands)
}

func checkCommands(commands []*arusv1.Command) error {
	if len(commands) > delivery.MaxCommands {
		return errs.LimitExceeded.New("a request has at most %d commands, not %d", delivery.MaxCommands, len(commands))
	}
	return nil
}
