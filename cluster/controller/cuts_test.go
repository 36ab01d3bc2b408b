package controller

import (
	"errors"
	"slices"
	"testing"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// planWithCuts returns a plan with the topic "id", which has 2 partitions and these cuts.
func planWithCuts(cuts ...*stored.Cut) (*plan, *stored.Topic) {
	topic := &stored.Topic{
		Topic:  &arusv1.Topic{Name: "t", Id: "id", Config: &arusv1.TopicConfig{Partitions: new(int32(2))}},
		Growth: &stored.Growth{Partitions: 2, Cuts: cuts},
	}
	return newPlan(catalog.View{Topics: map[string]*stored.Topic{"id": topic}, Level: feature.Release2}, nil), topic
}

func TestCutsAreBoundedAndDroppedOnceTrimmed(t *testing.T) {
	var cuts []*stored.Cut
	for i := range int64(maxCuts) {
		cuts = append(cuts, &stored.Cut{Offsets: []int64{10 + i}, Partitions: 2, Open: true})
	}
	p, topic := planWithCuts(cuts...)
	for _, starts := range []*peerpb.StartOffsets{nil, {TopicId: "id", Offsets: []int64{9, 99}}, {TopicId: "earlier", Offsets: []int64{99, 99}}} {
		if _, err := p.grow(topic, 3, starts); !errors.Is(err, errs.LimitExceeded) {
			t.Fatalf("with the starts %v: got %v, want the limit", starts, err)
		}
	}
	growth, err := p.grow(topic, 3, &peerpb.StartOffsets{TopicId: "id", Offsets: []int64{11, 0}})
	if err != nil || len(growth.Cuts) != maxCuts-1 || growth.Cuts[0].Offset(0) != 12 || growth.Latest().Complete() {
		t.Fatalf("got %v and %v, want two cuts dropped and one added", growth, err)
	}
}

func TestATopicGrowsAgainOnlyOnceEveryPartitionIsCut(t *testing.T) {
	p, topic := planWithCuts(stored.NewCut(2, 4))
	record := func(partitions int32, offsets ...int64) []int64 {
		p.recordCut(&peerpb.CutMade{TopicId: "id", Cut: &stored.Cut{Partitions: partitions, Offsets: offsets}})
		topic = p.Topics["id"]
		return topic.Growth.Latest().Offsets
	}
	if got := record(3, 1, 1); !slices.Equal(got, []int64{stored.Uncut, stored.Uncut}) {
		t.Fatalf("the offsets of another growth gave %v", got)
	}
	record(4, 7, stored.Uncut)
	if _, err := p.grow(topic, 5, nil); !errors.Is(err, errs.Unavailable) {
		t.Fatalf("got %v, want a refusal", err)
	}
	if got := record(4, stored.Uncut, 9); !slices.Equal(got, []int64{7, 9}) {
		t.Fatalf("got the offsets %v", got)
	}
	if _, err := p.grow(topic, 5, nil); err != nil {
		t.Fatal(err)
	}
}

func TestARecoveryDropsTheCutsThatLogsMayNoLongerReach(t *testing.T) {
	p, _ := planWithCuts(&stored.Cut{Offsets: []int64{10}, Partitions: 2, Open: true})
	p.writeOff(new(peerpb.WriteOff))
	if growth := p.Topics["id"].Growth; len(growth.Cuts) > 0 || growth.Partitions != 2 {
		t.Fatalf("got %v, want the count and no cut", growth)
	}
}
