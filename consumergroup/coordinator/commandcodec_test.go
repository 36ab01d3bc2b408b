package coordinator

import (
	"reflect"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup"
)

func TestCommandsCrossBetweenBrokersUnchanged(t *testing.T) {
	fail := consumergroup.Fail{Epoch: 1, Offset: 2, Error: "bad", Reject: true, Delay: new(time.Second), Attempt: 3}
	records := consumergroup.Records{Epoch: 1, Offsets: []int64{2, 3}}
	for _, command := range []consumergroup.MemberCommand{
		consumergroup.Commit{Epoch: 1, Offset: 2},
		fail,
		consumergroup.FailEach{Fails: []consumergroup.Fail{fail, {Offset: 4}}},
		consumergroup.SkipExpired{Epoch: 1, Start: 2, Records: []consumergroup.ExpiredRecord{{Offset: 4, TTL: time.Second, Start: 3}}},
		consumergroup.Release{Epoch: 1},
		consumergroup.Seek{Group: "g", Targets: []consumergroup.Target{{TopicID: "id", Partition: 1, Offset: 2}}, Exact: true},
		consumergroup.Leave{},
		consumergroup.Ack(records),
		consumergroup.Extend(records),
		consumergroup.Return{Records: records},
		consumergroup.Return{Records: records, Unreadable: true},
		consumergroup.Prefetch{Count: 1},
		consumergroup.Retire{},
		consumergroup.ClientLost{Uncommitted: []consumergroup.Uncommitted{{Epoch: 1, First: 2, End: 3}}, Inconclusive: true},
	} {
		if got := decodeCommand("g", encodeCommand(command)); !reflect.DeepEqual(got, command) {
			t.Errorf("got %#v, want %#v", got, command)
		}
	}
}
