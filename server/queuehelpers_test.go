package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

const (
	queueMode  = arusv1.GroupMode_GROUP_MODE_QUEUE
	streamMode = arusv1.GroupMode_GROUP_MODE_STREAM
)

var (
	anHour   = durationpb.New(time.Hour)
	theStart = &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_EARLIEST}}
	theEnd   = &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}}
)

// jobs makes a record of each name. "a1" and "a2" have the key "a", and a name with no number has no key.
func jobs(names ...string) *arusv1.Batch {
	batch := batchOf(names...)
	for i, name := range names {
		if key := strings.TrimRight(name, "0123456789"); key != name {
			batch.Records[i].Key = []byte(key)
		}
	}
	return batch
}

func (b *broker) enqueue(topic string, partition int32, names ...string) {
	b.t.Helper()
	must(b.publish(topic, partition, jobs(names...)))(b.t)
}

func whole(topic string) *arusv1.Binding { return &arusv1.Binding{Topic: topic} }

// bound makes a group with no backoff.
func (b *broker) bound(name string, mode arusv1.GroupMode, bindings ...*arusv1.Binding) *arusv1.CreateGroupResponse {
	b.t.Helper()
	config := &arusv1.GroupConfig{Backoff: durationpb.New(0)}
	return must(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: name, Mode: mode, Config: config, Bindings: bindings}))(b.t)
}

// withQueue makes the queue "q" on a topic "t" of one partition, which holds these jobs.
func (b *broker) withQueue(names ...string) *broker {
	b.t.Helper()
	b.topic("t", 1)
	b.bound("q", queueMode, whole("t"))
	if len(names) > 0 {
		b.enqueue("t", 0, names...)
	}
	return b
}

func (b *broker) update(request *arusv1.UpdateGroupRequest) {
	b.t.Helper()
	must(b.UpdateGroup(b.ctx, request))(b.t)
}

func (b *broker) configure(group string, config *arusv1.GroupConfig) {
	b.t.Helper()
	b.update(&arusv1.UpdateGroupRequest{Name: group, Config: config})
}

func (b *broker) bind(group string, bindings ...*arusv1.Binding) {
	b.t.Helper()
	b.update(&arusv1.UpdateGroupRequest{Name: group, Bind: bindings})
}

func (b *broker) unbind(group string, bindings ...*arusv1.Binding) {
	b.t.Helper()
	b.update(&arusv1.UpdateGroupRequest{Name: group, Unbind: bindings})
}

func (b *broker) seekGroup(group string, to *arusv1.Position) []*arusv1.Move {
	b.t.Helper()
	return must(b.SeekGroup(b.ctx, &arusv1.SeekGroupRequest{Name: group, To: to}))(b.t).GetMoves()
}

func (b *broker) awaitLag(group string, lag int64) {
	b.t.Helper()
	b.eventually(fmt.Sprintf("the lag of %s was %d", group, lag), func() bool { return b.group(group).GetSummary().GetLag() == lag })
}

// awaitBacklog waits for the counts that are not 0, as in "ready=2 waiting=1".
func (b *broker) awaitBacklog(group, want string) {
	b.t.Helper()
	var got string
	defer func() {
		if got != want {
			b.t.Logf("the backlog was last %q", got)
		}
	}()
	b.eventually("the backlog was "+want, func() bool {
		backlog, words := b.group(group).GetSummary().GetBacklog(), []string{}
		for i, n := range []int64{backlog.GetReady(), backlog.GetInFlight(), backlog.GetWaiting(), backlog.GetBlocked()} {
			if n != 0 {
				words = append(words, fmt.Sprint([]string{"ready", "in-flight", "waiting", "blocked"}[i], "=", n))
			}
		}
		got = strings.Join(words, " ")
		return got == want
	})
}

// A job is a record as it was delivered.
type job struct {
	*arusv1.Record
	delivery *arusv1.Delivery
	offset   int64
}

func jobsOf(d *arusv1.Delivery) (all []job) {
	for _, batch := range d.GetBatches() {
		for i, r := range batch.GetRecords() {
			all = append(all, job{r, d, batch.GetBaseOffset() + int64(i)})
		}
	}
	return all
}

// String gives the value's first word, and a "!" for each failure.
func (j job) String() string {
	name, _, _ := strings.Cut(string(j.GetValue()), " ")
	return name + strings.Repeat("!", int(j.delivery.GetFailures()))
}

// receive returns the jobs of the next deliveries, once there are n.
func (s *session) receive(n int) (got []job) {
	s.t.Helper()
	for len(got) < n {
		got = append(got, jobsOf(s.delivery())...)
	}
	return got
}

// expect receives just these jobs in any order, and returns them in the order named. A queue
// hands out in the log's order, so the arrival of a record shows that earlier ones are held back.
func (s *session) expect(names ...string) []job {
	s.t.Helper()
	got := s.receive(len(names))
	slices.SortStableFunc(got, func(a, b job) int { return slices.Index(names, a.String()) - slices.Index(names, b.String()) })
	equal(s.t, "delivered", namesOf(got), names)
	return got
}

func (s *session) expectOne(name string) job {
	s.t.Helper()
	return s.expect(name)[0]
}

// gotNothing waits for a heartbeat, which means that the broker has had nothing to send.
func (s *session) gotNothing(when string) {
	s.t.Helper()
	next(s, (*arusv1.Event).GetHeartbeat)
	for _, event := range s.unread {
		equal(s.t, "delivered "+when, event.GetDelivery(), nil)
	}
}

// worker is a member of the queue "q", for which the queue waits an hour if its stream breaks.
func worker(id string, prefetch int32, topics ...string) *arusv1.Join {
	return &arusv1.Join{Group: "q", MemberId: id, Topics: topics, Mode: queueMode, Prefetch: prefetch, SessionTimeout: anHour}
}

// returning is a worker that has outlived its stream, and still has these jobs.
func returning(id string, prefetch int32, held ...job) *arusv1.Join {
	join := worker(id, prefetch)
	join.Holding = new(arusv1.Holding)
	for _, j := range held {
		join.Holding.Records = append(join.Holding.Records, offsetsOf(j))
	}
	return join
}

// joined returns once the group has the member.
func (b *broker) joined(join *arusv1.Join) *session {
	b.t.Helper()
	s := b.join(join)
	s.assigned()
	return s
}

// held returns the offsets that the session's first Assigned lets it keep.
func (s *session) held() (offsets []int64) {
	s.t.Helper()
	for _, records := range next(s, (*arusv1.Event).GetAssigned).GetHeld() {
		offsets = append(offsets, records.GetOffsets()...)
	}
	slices.Sort(offsets)
	return offsets
}

// offsetsOf names jobs of one epoch.
func offsetsOf(some ...job) *arusv1.Offsets {
	named := &arusv1.Offsets{Epoch: some[0].delivery.GetEpoch()}
	for _, j := range some {
		named.Offsets = append(named.Offsets, j.offset)
	}
	return named
}

func ack(some ...job) *arusv1.Command { return ackOffsets(offsetsOf(some...)) }

func ackOffsets(named *arusv1.Offsets) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Ack{Ack: named}}
}

func extend(some ...job) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Extend{Extend: offsetsOf(some...)}}
}

func release(some ...job) *arusv1.Command {
	named := offsetsOf(some...)
	return &arusv1.Command{Kind: &arusv1.Command_Release{Release: &arusv1.Release{Epoch: named.GetEpoch(), Offsets: named.GetOffsets()}}}
}

// fail reports the attempt that the job was delivered as. With no delay, the group's backoff applies.
func fail(j job, delay *durationpb.Duration) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{
		Epoch: j.delivery.GetEpoch(), Offset: j.offset, Error: "busy", Delay: delay, Attempt: j.delivery.GetFailures() + 1,
	}}}
}

func discard(j job) *arusv1.Command { return reject(j.delivery.GetEpoch(), j.offset) }

func prefetch(count int32) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Prefetch{Prefetch: &arusv1.Prefetch{Count: count}}}
}

func leave() *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Leave{Leave: new(arusv1.Leave)}}
}

// awaitDeadLetters waits for n dead letters, and returns each as "value@offset*attempts".
func (b *broker) awaitDeadLetters(group string, n int64) (words []string) {
	b.t.Helper()
	b.eventually(fmt.Sprint("there were ", n, " dead letters"), func() bool { return b.group(group).GetSummary().GetDeadLetters() >= n })
	for _, l := range b.deadLetters(group) {
		words = append(words, fmt.Sprintf("%.20s@%d*%d", l.GetRecord().GetValue(), l.GetSourceOffset(), l.GetAttempts()))
	}
	return words
}

// nextOf skips a subscription's events until one that pick finds something in.
func nextOf[T any](t *testing.T, stream arusv1connect.BrokerServiceSubscribeClientStream, pick func(*arusv1.Event) *T) *T {
	t.Helper()
	for {
		if found := pick(must(stream.Receive())(t).GetEvent()); found != nil {
			return found
		}
	}
}

// byCoordination returns the broker that coordinates a cluster's groups, and the other brokers.
func byCoordination(brokers []*broker) (coordinator *broker, others []*broker) {
	var id uint64
	brokers[0].eventually("there was a coordinator", func() bool {
		id = brokers[0].cluster().GetCoordinator()
		return id != 0
	})
	return brokers[id-1], slices.Delete(slices.Clone(brokers), int(id-1), int(id))
}

func namesOf(some []job) (names []string) {
	for _, j := range some {
		names = append(names, j.String())
	}
	return names
}
