package server_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A seekCase is one topic and group of the same name, with what a test knows of them from its own actions.
type seekCase struct {
	*broker
	draws *rapid.T
	name  string
	mode  arusv1.GroupMode

	regions []string       // that the group's bindings choose
	routes  []string       // of the topic's records, by offset
	toDo    map[int64]bool // the offsets that the group has yet to process
	letters int64
}

// TestASeekDoesWhatItsPreviewSays works through part of a topic, seeks, and then takes all that the group delivers.
func TestASeekDoesWhatItsPreviewSays(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b, cases := start(t), 0
		rapid.Check(t, func(draws *rapid.T) {
			cases++
			own := *b // Each case has its own time limit.
			var cancel context.CancelFunc
			own.ctx, cancel = context.WithTimeout(t.Context(), patience)
			defer cancel()
			c := &seekCase{broker: &own, draws: draws, name: fmt.Sprint("case", cases), mode: mode, toDo: map[int64]bool{}}
			c.run()
		})
	})
}

func (c *seekCase) run() {
	c.topic(c.name, 1)
	c.regions = []string{"eu", "us", "asia"}
	bindings := []*arusv1.Binding{whole(c.name)}
	filtered := rapid.Bool().Draw(c.draws, "filtered")
	if filtered {
		c.regions = c.regions[:2]
		bindings = []*arusv1.Binding{only(c.name, "eu.#"), only(c.name, "us.#")}
	}
	c.bound(c.name, c.mode, bindings...)
	c.produce()

	first := c.joined(&arusv1.Join{Group: c.name, MemberId: "first", Prefetch: 100})
	if c.mode == queueMode {
		c.workOutOfOrder(first)
		first.must(prefetch(0))
		if filtered && rapid.Bool().Draw(c.draws, "unbind") { // What the queue has read stays in it.
			c.unbind(c.name, bindings[1])
			c.regions = c.regions[:1]
		}
	} else {
		c.workInOrder(first)
		first.must(leave())
	}
	between := time.Now()
	c.produce()
	var redriven int64
	if c.letters > 0 && rapid.Bool().Draw(c.draws, "redrive") {
		redriven = must(c.RedriveDeadLetters(c.ctx, &arusv1.RedriveDeadLettersRequest{Group: c.name, All: true}))(c.t).GetCount()
	}

	preview := c.previewSeek(c.name, c.drawPosition(between))
	result := must(c.confirmSeek(c.name, preview))(c.t)
	if c.mode == queueMode {
		first.must(leave())
	}
	c.check(preview, result, redriven)
}

func (c *seekCase) chosen(offset int64) bool {
	region, _, _ := strings.Cut(c.routes[offset], ".")
	return slices.Contains(c.regions, region)
}

// produce adds records with few keys, so that some wait for others.
func (c *seekCase) produce() {
	routes := rapid.SliceOfN(rapid.SampledFrom([]string{"eu.a", "eu.b", "us.a", "us.c", "asia.a", "eu", "us"}), 1, 15).Draw(c.draws, "routes")
	c.append(routes...)
}

// append stores a record for each route, whose second word is its key.
func (c *seekCase) append(routes ...string) {
	records := routed(routes...)
	for i, route := range routes {
		if _, key, keyed := strings.Cut(route, "."); keyed {
			records.Records[i].Key = []byte(key)
		}
		offset := int64(len(c.routes))
		c.routes = append(c.routes, route)
		if c.chosen(offset) {
			c.toDo[offset] = true
		}
	}
	must(c.publish(c.name, 0, records))(c.t)
}

// workOutOfOrder acks, dead-letters or keeps each record that it gets, until the queue has no more to hand out.
func (c *seekCase) workOutOfOrder(s *session) {
	var kept int64
	for {
		backlog := c.group(c.name).GetSummary().GetBacklog()
		if backlog.GetReady() == 0 && backlog.GetInFlight() == kept {
			break
		}
		for _, j := range s.receive(1) {
			switch rapid.SampledFrom([]string{"ack", "keep", "ack", "dead letter"}).Draw(c.draws, "fate") {
			case "ack":
				s.must(ack(j))
				delete(c.toDo, j.offset)
			case "dead letter":
				c.deadLetter(s, j)
			default:
				kept++
			}
		}
	}
}

// workInOrder commits some of the records, and may dead-letter the last of those.
func (c *seekCase) workInOrder(s *session) {
	got := s.receive(len(c.toDo))
	done := got[:rapid.IntRange(0, len(got)).Draw(c.draws, "done")]
	if len(done) == 0 {
		return
	}
	for _, j := range done {
		delete(c.toDo, j.offset)
	}
	if rapid.Bool().Draw(c.draws, "dead letter") {
		c.deadLetter(s, done[len(done)-1])
	} else {
		s.settle(streamMode, done)
	}
}

func (c *seekCase) deadLetter(s *session, j job) {
	s.must(discard(j))
	delete(c.toDo, j.offset)
	c.letters++
	c.awaitDeadLetters(c.name, c.letters)
}

func (c *seekCase) drawPosition(between time.Time) *arusv1.Position {
	switch rapid.SampledFrom([]string{"offset", "offset", "committed", "earliest", "latest", "time"}).Draw(c.draws, "position") {
	case "committed":
		partitions := c.group(c.name).GetPartitions()
		return at(partitions[len(partitions)-1].GetCommittedOffset()) // The retry topic sorts first.
	case "earliest":
		return theStart
	case "latest":
		return theEnd
	case "time":
		return &arusv1.Position{At: &arusv1.Position_Time{Time: timestamppb.New(between)}}
	}
	return at(rapid.Int64Range(0, int64(len(c.routes))).Draw(c.draws, "offset"))
}

// drain has a new member settle all that the group delivers, up to a last record that it adds.
func (c *seekCase) drain() (delivered map[int64]bool, redriven int64) {
	c.append("eu")
	last := int64(len(c.routes) - 1)
	delivered = map[int64]bool{}
	s := c.join(&arusv1.Join{Group: c.name, MemberId: "second", Prefetch: 100})
	for !delivered[last] || c.group(c.name).GetSummary().GetLag() > 0 {
		got := s.receive(1)
		for _, j := range got {
			switch {
			case j.delivery.SourceOffset != nil:
				redriven++
			case delivered[j.offset]:
				c.draws.Fatalf("offset %d is delivered twice", j.offset)
			default:
				delivered[j.offset] = true
			}
		}
		s.settle(c.mode, got)
	}
	s.must(leave())
	return delivered, redriven
}

func (c *seekCase) check(preview, result *arusv1.SeekGroupResponse, redriven int64) {
	move := preview.GetMoves()[0]
	delivered, redelivered := c.drain()
	want := &arusv1.MoveEffect{InFlight: move.GetEffect().GetInFlight()}
	for offset := range int64(len(c.routes)) {
		if delivered[offset] && !c.toDo[offset] {
			want.Repeated++
		}
		if !delivered[offset] && c.toDo[offset] {
			want.Skipped++
		}
		due := c.chosen(offset)
		if move.GetForward() {
			due = c.toDo[offset]
		}
		if delivered[offset] != (due && offset >= move.GetToOffset()) {
			c.draws.Fatalf("after %v, with %v to do, %v were delivered", move, slices.Sorted(maps.Keys(c.toDo)), slices.Sorted(maps.Keys(delivered)))
		}
	}
	if move.GetToOffset() > move.GetFromOffset() && !move.GetForward() {
		c.draws.Fatalf("%v is not forward", move)
	}
	for what, reply := range map[string]*arusv1.SeekGroupResponse{"preview": preview, "result": result} {
		if !proto.Equal(reply.GetMoves()[0].GetEffect(), want) || reply.GetRedriven() != redelivered || reply.GetDeadLetters() != c.letters-redriven {
			c.draws.Fatalf("the %s is %v, but the effect was %v, with %d redriven records", what, reply, want, redelivered)
		}
	}
	if redelivered != redriven {
		c.draws.Fatalf("%d of %d redriven records were delivered", redelivered, redriven)
	}
}
