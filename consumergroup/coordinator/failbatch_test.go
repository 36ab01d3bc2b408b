package coordinator

import (
	"errors"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
)

// A recordingConn keeps the commands that it is given, for the test to answer.
type recordingConn struct {
	commands []consumergroup.MemberCommand
	dones    []func(error)
}

func (c *recordingConn) Do(command consumergroup.MemberCommand, done func(error)) {
	c.commands = append(c.commands, command)
	c.dones = append(c.dones, done)
}

func (c *recordingConn) Disconnect(time.Duration) {}

func failCommand(offset int64) consumergroup.MemberCommand {
	return consumergroup.Fail{Offset: offset}
}

func TestFailuresShareACommandAndGetTheirOwnAnswers(t *testing.T) {
	conn := new(recordingConn)
	// With the most batches under way, the failures gather until another command comes.
	b := &failBatcher{conn: conn, level: func() feature.Level { return feature.Release2 }, underWay: maxBatchesUnderWay}
	answers := map[int64]error{}
	for offset := range int64(3) {
		b.Do(failCommand(offset), func(err error) { answers[offset] = err })
	}
	b.Do(consumergroup.Leave{}, func(error) {})
	if len(conn.commands) != 2 || len(conn.commands[0].(consumergroup.FailEach).Fails) != 3 || conn.commands[1] != (consumergroup.Leave{}) {
		t.Fatalf("got %v, want a batch of three failures and then the leave", conn.commands)
	}
	conn.dones[0](decodeReply(encodeReply(1, refusals{1: errs.NotAssigned.New("refused")})))
	if len(answers) != 3 || answers[0] != nil || !errors.Is(answers[1], errs.NotAssigned) || answers[2] != nil {
		t.Fatalf("got %v, want only the second failure refused", answers)
	}
}

func TestFailuresAreNotBatchedBeforeRelease2(t *testing.T) {
	conn := new(recordingConn)
	b := &failBatcher{conn: conn, level: func() feature.Level { return feature.Release2 - 1 }}
	b.Do(failCommand(1), func(error) {})
	if len(conn.commands) != 1 || conn.commands[0] != failCommand(1) {
		t.Fatalf("got %v, want the failure as it was", conn.commands)
	}
}
