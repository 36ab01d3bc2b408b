package coordinator

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestEventsWaitUntilTheJoinHasSucceeded(t *testing.T) {
	var got []consumergroup.Event
	want := []consumergroup.Event{consumergroup.Revoking{Epoch: 1}, consumergroup.Revoking{Epoch: 2}, consumergroup.Retired{}}
	channel := new(eventChannel)
	channel.send(want[0])
	channel.send(want[1])
	channel.open(func(event consumergroup.Event) { got = append(got, event) })
	channel.send(want[2])
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestEventsCrossBetweenBrokersUnchanged(t *testing.T) {
	for _, event := range []consumergroup.Event{
		consumergroup.Assigned{{
			Epoch: 1, Topic: "t", TopicID: "id", Partition: 2, Offset: 4, Committed: 3, Failures: 5, Delay: time.Second, Losses: 6, SuspectEnd: 7,
		}},
		consumergroup.Revoking{Epoch: 1, Timeout: time.Second},
		consumergroup.Unassigned{Epoch: 1},
		consumergroup.Joined{Term: 1, Topics: []string{"t"}},
		consumergroup.Granted{Epoch: 1, Topic: "t", TopicID: "id", Partition: 2, Offsets: []int64{3, 4}, Failures: 5},
		consumergroup.Gap{Gap: &arusv1.Gap{EndOffset: 1}},
		consumergroup.Stalled{Stalled: &arusv1.Stalled{Epoch: 1}},
		consumergroup.Retired{},
		consumergroup.Unbound{Topic: "t"},
		consumergroup.Dismissed{},
	} {
		if got := decodeEvent(encodeEvent(event)); !reflect.DeepEqual(got, event) {
			t.Errorf("got %#v, want %#v", got, event)
		}
	}
	if event := decodeEvent(encodeReply(1, nil)); event != nil {
		t.Errorf("a reply was taken for the event %#v", event)
	}
}
