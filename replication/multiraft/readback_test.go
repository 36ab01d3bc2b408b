package multiraft_test

import (
	"bytes"
	"errors"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

func TestReplicatingAndApplyingReadNothingBackFromDisk(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a b c d")
		r.pass(aWhile)
		for _, b := range []*broker{r.b1, r.b2, r.b3} {
			r.expect(b.Committed().End == 4, "broker %d has applied %v", b.node, b.Committed())
			r.expect(b.disk.reads.Load() == 0, "broker %d read its segments %d times", b.node, b.disk.reads.Load())
		}
	})
}

func carrying(word string) pattern {
	return func(m message) bool { return bytes.Contains(bytes.Join(m.envelope.GetPayloads(), nil), []byte(word)) }
}

func TestAnEntryThatCameWithoutItsDataIsNotStored(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a")
		r.expectWords("a", r.b2)
		term, last := r.b1.term(), r.b1.lastIndex()
		data, err := proto.Marshal(&raftpb.Message{
			Type: raftpb.MsgApp.Enum(), From: &r.b1.id, To: &r.b2.id,
			Term: &term, LogTerm: &term, Index: &last, Entries: []*raftpb.Entry{{Term: &term, Index: new(last + 1)}},
		})
		r.check(err)
		r.b2.host.Receive(&peerpb.Envelope{Log: stored.Log(folder.TopicID, 0), From: r.b1.id, To: r.b2.id, Message: data})
		r.pass(latency)
		r.expect(r.b2.lastIndex() == last, "the follower stored the entry")
	})
}

func TestADamagedEntryIsNeverSentToAFollower(t *testing.T) {
	trio(t, func(r *rig) {
		r.stop(r.b3)
		r.b1.write("a sound c")
		r.pass(aWhile)
		r.b1.corrupt(1, "sound", "wrong")
		r.start(r.b3)
		r.pass(aWhile)
		r.expect(len(r.sent(carrying("sound"))) > 0, "the entry was never sent")
		r.expect(len(r.sent(carrying("wrong"))) == 0, "the damage was sent on")
		r.expect(errors.As(r.b1.Damage(), new(*partitions.DamageError)), "the leader's damage is %v", r.b1.Damage())

		r.expectWords("a sound c", r.b3) // A sound replica has taken over.

		r.stop(r.b3)
		r.b2.write("d") // The damaged one still makes a majority.
	})
}

func TestAnEntryThatCannotBeAppliedCostsOnlyItsReplica(t *testing.T) {
	trio(t, func(r *rig) {
		r.b1.write("a sound c d")
		r.pass(aWhile)
		r.cutPower(r.b3) // It has no checkpoint, so it must read everything again.
		r.b3.corrupt(1, "sound", "wrong")
		r.start(r.b3)
		alone := &stored.Placement{Founders: []uint64{r.b3.id}, Replicas: []uint64{r.b3.id}, Version: 1}
		other, err := replica.Open(r.b3.host, r.b3.storage, partitions.ID{Topic: "u", TopicID: "other"}, r.b3.id, alone, replica.Retention{}, func() {})
		r.check(err)
		defer other.Stop(errStopped)

		r.await("the replica ends", func() bool { return r.b3.Err() != nil })
		r.expect(errors.Is(r.b3.Err(), errs.StorageFailed), "it ended with %v", r.b3.Err())
		r.expect(errors.As(r.b3.Damage(), new(*partitions.DamageError)), "its damage is %v", r.b3.Damage())
		r.expect(r.b3.Committed().End <= 1, "it applied %v", r.b3.Committed())

		neighbour := &broker{Replica: other, group: other.Group, rig: r}
		r.awaitLeader(neighbour).write("x")
		r.b1.write("e")
		r.expectWords("a sound c d e", r.b1, r.b2)
	})
}
