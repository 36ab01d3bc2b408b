package multiraft_test

import (
	"bytes"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// FuzzDamagedMessage gives a follower bytes that were harmed on their way from its leader,
// as a whole message and as an entry. It must store none of them, and go on serving.
func FuzzDamagedMessage(f *testing.F) {
	frame := []byte(batch.New(batch.Header{BaseOffset: 1, AppendTime: 1 << 50}, batch.Record{Value: []byte("sent")}))
	f.Add(bytes.Replace(frame, []byte("sent"), []byte("bent"), 1))
	f.Add(frame[:batch.Overhead-1])
	f.Add(append(frame, 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, rest, err := batch.Next(data); len(rest) == 0 && (err == nil || len(data) == 0) {
			return // Raft believes whatever a leader could have said.
		}
		trio(t, func(r *rig) {
			r.b1.write("a")
			r.expectWords("a", r.b2)
			if proto.Unmarshal(data, new(raftpb.Message)) != nil {
				r.b2.host.Receive(&peerpb.Envelope{Log: stored.Log(folder.TopicID, 0), From: r.b1.id, To: r.b2.id, Message: data})
			}
			term, last := r.b1.term(), r.b1.lastIndex()
			r.inject(r.b1, r.b2, raftpb.MsgApp, &raftpb.Message{
				Term: &term, LogTerm: &term, Index: &last, Entries: []*raftpb.Entry{{Term: &term, Index: new(last + 1), Data: data}},
			})
			r.check(r.b2.group.Err())
			r.expect(r.b2.lastIndex() == last, "the follower stored the entry")
			r.b1.write("b")
			r.expectWords("a b", r.b1, r.b2, r.b3)
		})
	})
}
