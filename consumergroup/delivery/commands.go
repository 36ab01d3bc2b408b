package delivery

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// The coordinator enforces its own, lower limits. These limits only avoid sending it bytes that it would not accept.
const (
	maxErrorBytes   = 4 << 10
	maxRelayedBytes = 128 << 10
)

var errNotAMember = errs.InvalidRequest.New("only a group's member commits or settles records; this session is a reader")

// do carries out a command after those given before it. It calls done, which must not block, exactly once. It waits
// only while too many commands are under way.
func (s *Session) do(command *arusv1.Command, done func(error)) {
	if s.ctx.Err() != nil {
		done(errEnded(s.ctx))
		return
	}
	s.commands <- struct{}{}
	finish := func(err error) {
		done(err)
		s.mu.Lock()
		defer s.mu.Unlock()
		<-s.commands
		if command.GetLeave() != nil && err == nil {
			s.end(errLeft)
		}
		s.endIfDrained()
	}
	if s.member != nil {
		s.mu.Lock()
		s.member.lastHeard = time.Now()
		s.mu.Unlock()
	}
	switch kind := command.GetKind().(type) {
	case *arusv1.Command_Commit:
		s.commit(kind.Commit, finish)
	case *arusv1.Command_Fail:
		s.fail(kind.Fail, finish)
	case *arusv1.Command_Release:
		s.releaseRecordsOrEpoch(kind.Release, finish)
	case *arusv1.Command_Ack:
		s.relay(consumergroup.Ack(recordsOf(kind.Ack)), proto.Size(kind.Ack), finish)
	case *arusv1.Command_Extend:
		s.relay(consumergroup.Extend(recordsOf(kind.Extend)), proto.Size(kind.Extend), finish)
	case *arusv1.Command_Prefetch:
		s.relay(consumergroup.Prefetch{Count: int(kind.Prefetch.GetCount())}, 0, finish)
	case *arusv1.Command_Pause:
		finish(s.pause(topicPartition{kind.Pause.GetTopic(), kind.Pause.GetPartition()}, true))
	case *arusv1.Command_Resume:
		finish(s.pause(topicPartition{kind.Resume.GetTopic(), kind.Resume.GetPartition()}, false))
	case *arusv1.Command_Seek:
		s.seek(kind.Seek, finish)
	case *arusv1.Command_Credit:
		finish(s.credit(kind.Credit))
	case *arusv1.Command_Heartbeat:
		finish(nil)
	case *arusv1.Command_Leave:
		s.leave(finish)
	default:
		finish(errs.InvalidRequest.New("the command has no kind that this broker knows"))
	}
}

func errEnded(ctx context.Context) error {
	return errs.SessionNotFound.New("the session has ended: %v", context.Cause(ctx))
}

// DoAndReply carries out a command after those given before it. The reply goes on the session's stream, if the command
// has an id or fails.
func (s *Session) DoAndReply(command *arusv1.Command) {
	s.do(command, func(err error) {
		if command.GetId() == 0 && err == nil {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Reply{Reply: &arusv1.Reply{Id: command.GetId(), Error: errs.ToProto(err)}}})
	})
}

// NoMoreCommands says that the client has closed its side of the stream. A
// reader goes on. A member could never commit again, so it leaves.
func (s *Session) NoMoreCommands() {
	if s.member != nil {
		s.do(&arusv1.Command{Kind: &arusv1.Command_Leave{Leave: new(arusv1.Leave)}}, func(err error) {
			if err != nil {
				s.end(err)
			}
		})
	}
}

// relay passes the coordinator a command that only it can validate. size is the encoded size of the client's message
// that named the offsets.
func (s *Session) relay(command consumergroup.MemberCommand, size int, done func(error)) {
	switch {
	case s.member == nil:
		done(errNotAMember)
	case size > maxRelayedBytes:
		done(errs.InvalidRequest.New("a command names at most 10000 records, and this one has %d bytes", size))
	default:
		s.member.conn.Do(command, done)
	}
}

func recordsOf(named *arusv1.Offsets) consumergroup.Records {
	return consumergroup.Records{Epoch: consumergroup.Epoch(named.GetEpoch()), Offsets: named.GetOffsets()}
}

// processed returns the cursor of a stream member's epoch. It fails unless every record before offset was delivered.
func (s *Session) processed(epoch consumergroup.Epoch, offset int64) (*cursor, error) {
	if s.member == nil {
		return nil, errNotAMember
	}
	if s.queueMember != nil {
		return nil, consumergroup.NotInAQueue(s.member.group)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.cursors.byEpoch[epoch]
	if c == nil {
		return nil, consumergroup.StaleEpoch(epoch)
	}
	if offset > c.next {
		return nil, errs.OffsetOutOfRange.New(
			"partition %d of topic %q is delivered only up to offset %d; seek to skip records", c.partition, c.topic, c.next)
	}
	return c, nil
}

func (s *Session) commit(commit *arusv1.Commit, done func(error)) {
	c, err := s.processed(consumergroup.Epoch(commit.GetEpoch()), commit.GetOffset())
	if err != nil {
		done(err)
		return
	}
	s.member.commitAt(c, commit.GetOffset(), done)
}

func (s *Session) fail(fail *arusv1.Fail, done func(error)) {
	text := strings.ToValidUTF8(fail.GetError()[:min(len(fail.GetError()), maxErrorBytes)], "")
	command := consumergroup.Fail{
		Epoch: consumergroup.Epoch(fail.GetEpoch()), Offset: fail.GetOffset(), Error: text, Reject: fail.GetReject(), Attempt: fail.GetAttempt(),
	}
	if fail.GetDelay() != nil {
		command.Delay = new(fail.GetDelay().AsDuration())
	}
	if s.queueMember != nil {
		s.relay(command, 0, done)
		return
	}
	// The failed record itself must have been delivered too, hence offset+1. The max guards against overflow at the
	// highest int64.
	c, err := s.processed(consumergroup.Epoch(fail.GetEpoch()), max(fail.GetOffset(), fail.GetOffset()+1))
	if err != nil {
		done(err)
		return
	}
	s.member.finishEpoch(c, command, done)
}

// releaseRecordsOrEpoch carries out a Release. In a queue group it gives records back, and in a stream group it gives
// up a partition.
func (s *Session) releaseRecordsOrEpoch(release *arusv1.Release, done func(error)) {
	if s.queueMember == nil && len(release.GetOffsets()) == 0 {
		s.releaseEpoch(consumergroup.Epoch(release.GetEpoch()), done)
		return
	}
	records := consumergroup.Records{Epoch: consumergroup.Epoch(release.GetEpoch()), Offsets: release.GetOffsets()}
	s.relay(consumergroup.Return{Records: records}, proto.Size(release), done)
}

func (s *Session) releaseEpoch(epoch consumergroup.Epoch, done func(error)) {
	c, err := s.processed(epoch, 0)
	if err != nil {
		done(err)
		return
	}
	s.member.finishEpoch(c, consumergroup.Release{Epoch: epoch}, done)
}

// holding returns the session's cursor in a partition, or an error if it has none. The lock is held.
func (s *Session) holding(p topicPartition) (*cursor, error) {
	if s.queueMember != nil {
		return nil, consumergroup.NotInAQueue(s.member.group)
	}
	if c := s.cursors.byPartition[p]; c != nil {
		return c, nil
	}
	return nil, errs.NotAssigned.New("the session does not hold partition %d of topic %.249q", p.partition, p.topic)
}

func (s *Session) pause(p topicPartition, paused bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.holding(p)
	if err == nil {
		c.paused = paused
		s.cursors.wakeHeldBack()
		s.cursors.enqueue(c)
	}
	return err
}

func (s *Session) seek(seek *arusv1.Seek, done func(error)) {
	s.mu.Lock()
	c, err := s.holding(topicPartition{seek.GetTopic(), seek.GetPartition()})
	s.mu.Unlock()
	if err == nil && seek.GetTo().GetAt() == nil {
		err = errs.InvalidRequest.New("a seek needs a position to go to")
	}
	var offset int64
	if err == nil {
		offset, _, err = s.hub.node.Seek(s.ctx, &arusv1.Topic{Name: c.topic, Id: c.topicID}, c.partition, seek.GetTo())
	}
	switch {
	case err != nil:
		done(err)
	case s.member != nil:
		to := []consumergroup.Target{{TopicID: c.topicID, Partition: c.partition, Offset: offset}}
		s.member.conn.Do(consumergroup.Seek{Group: s.member.group, Targets: to, Exact: coordinator.IsExact(seek.GetTo())}, done)
	default:
		s.reader.begin([]consumergroup.Assignment{{Topic: c.topic, TopicID: c.topicID, Partition: c.partition, Offset: offset}})
		done(nil)
	}
}

func (s *Session) credit(credit *arusv1.Credit) error {
	if credit.GetBytes() < 0 {
		return errs.InvalidRequest.New("credit cannot be negative")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursors.credit(consumergroup.Epoch(credit.GetEpoch()), credit.GetBytes())
	return nil
}

func (s *Session) leave(done func(error)) {
	if s.member == nil {
		done(nil)
		return
	}
	s.member.conn.Do(consumergroup.Leave{}, done)
}
