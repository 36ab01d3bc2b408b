package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// A stubWorker is a stock stub in the queue "workers", of one partition. It names a record by its
// value and a "!" for each failure, and settles it by that name.
type stubWorker struct {
	stubMember
	epoch   uint64
	offsets map[string]int64
	arrived []string // since the last call of expect
}

// joinQueue joins as a member that has outlived its last stream and holds nothing. It tries until there is a coordinator.
func (s *stub) joinQueue() (w *stubWorker) {
	s.t.Helper()
	join := &arusv1.Join{Group: "workers", MemberId: "m", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Holding: new(arusv1.Holding)}
	eventually(s.t, "the queue takes the member", func() bool {
		w = &stubWorker{stubMember: s.open(&arusv1.Open{Role: &arusv1.Open_Join{Join: join}}), offsets: map[string]int64{}}
		_, err := w.stream.Recv()
		if status.Code(err) != codes.Unavailable {
			check(s.t, err)
		}
		return err == nil
	})
	return w
}

func (w *stubWorker) read() *arusv1.Event {
	w.t.Helper()
	response, err := w.stream.Recv()
	check(w.t, err)
	d := response.GetEvent().GetDelivery()
	for _, batch := range d.GetBatches() {
		for i, r := range batch.GetRecords() {
			name := string(r.GetValue()) + strings.Repeat("!", int(d.GetFailures()))
			w.epoch, w.offsets[name], w.arrived = d.GetEpoch(), batch.GetBaseOffset()+int64(i), append(w.arrived, name)
		}
	}
	return response.GetEvent()
}

// expect waits for just these records, in any order.
func (w *stubWorker) expect(names ...string) {
	w.t.Helper()
	for len(w.arrived) < len(names) {
		w.read()
	}
	equal(w.t, "delivered", fmt.Sprint(slices.Sorted(slices.Values(w.arrived))), fmt.Sprint(slices.Sorted(slices.Values(names))))
	w.arrived = nil
}

// confirmed returns once the broker has confirmed a command.
func (w *stubWorker) confirmed(command *arusv1.Command) {
	w.t.Helper()
	command.Id = 1
	check(w.t, w.stream.Send(&arusv1.ConsumeRequest{Commands: []*arusv1.Command{command}}))
	for {
		if reply := w.read().GetReply(); reply != nil {
			equal(w.t, "the reply's error", reply.GetError().GetMessage(), "")
			return
		}
	}
}

func (w *stubWorker) ack(names ...string) {
	w.t.Helper()
	acked := &arusv1.Offsets{Epoch: w.epoch}
	for _, name := range names {
		acked.Offsets = append(acked.Offsets, w.offsets[name])
	}
	w.confirmed(&arusv1.Command{Kind: &arusv1.Command_Ack{Ack: acked}})
}

func (w *stubWorker) fail(name string, delay time.Duration) {
	w.t.Helper()
	fail := &arusv1.Fail{Epoch: w.epoch, Offset: w.offsets[name], Error: "busy", Delay: durationpb.New(delay)}
	w.confirmed(&arusv1.Command{Kind: &arusv1.Command_Fail{Fail: fail}})
}

// enqueue stores records whose key is their first letter.
func (b *broker) enqueue(names ...string) {
	b.t.Helper()
	var input strings.Builder
	for _, name := range names {
		fmt.Fprintf(&input, "%.1s:%[1]s\n", name)
	}
	b.produce(input.String(), "jobs", "--key-separator", ":")
}

func TestABackoffHoldsItsKeyAcrossTheKillOfABroker(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	backOffAcross(b, func() *broker {
		b.Kill()
		return serve(t, b.Dir)
	})
}

func TestABackoffHoldsItsKeyAcrossTheKillOfTheCoordinator(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	backOffAcross(c.others(c.coordinator())[0].broker, func() *broker {
		victim := c.coordinator()
		victim.Kill()
		c.coordinator()
		c.partitions("jobs")
		return c.others(victim)[1].broker
	})
}

// backOffAcross has key a wait for an hour and key b for a moment, while crash replaces the broker.
func backOffAcross(b *broker, crash func() *broker) {
	const moment = 3 * time.Second
	t := b.t
	b.run("topic", "create", "jobs")
	b.run("group", "create", "workers", "--mode", "queue", "--bind", "jobs")
	b.enqueue("a1", "b1", "a2", "c1", "d1", "b2", "c2", "e1", "c3")
	w := b.stub().joinQueue()
	w.expect("a1", "b1", "c1", "d1", "e1")
	w.fail("a1", 0)
	w.expect("a1!")
	beforeFailing := time.Now()
	w.fail("a1!", time.Hour)
	afterFailing := time.Now()
	w.ack("e1", "c1")
	w.expect("c2")
	w.ack("c2")
	w.expect("c3")
	due := time.Now().Add(moment - time.Millisecond) // The broker keeps milliseconds.
	w.fail("b1", moment)

	b = crash()
	s := b.stub()
	w = s.joinQueue()
	w.expect("d1", "c3", "b1!")
	if early := time.Until(due); early > 0 {
		t.Fatalf("b1 came %v before it was due", early)
	}
	w.ack("d1", "c3", "b1!")
	b.enqueue("a3", "e2")
	w.expect("b2", "e2")
	w.ack("b2", "e2")

	most := time.Hour - time.Since(afterFailing) + 2*time.Millisecond
	partition := s.describeGroup("workers").GetPartitions()[0]
	least := time.Hour - time.Since(beforeFailing) - 2*time.Millisecond
	blocker := partition.GetBlocker()
	equal(t, "lag", partition.GetLag(), 3)
	equal(t, "the blocker", fmt.Sprintf("%s %d %d %s", blocker.GetKey(), blocker.GetBehind(), blocker.GetFailures(), blocker.GetLastError()), "a 2 2 busy")
	if left := blocker.GetRetryIn().AsDuration(); left < least || left > most {
		t.Fatalf("a1 is due in %v, and not in %v to %v", left, least, most)
	}
}

// killer ends its worker at record 0, once the file "armed" exists. It notes every record that it begins.
const killer = `value=$(cat)
echo "$value/$ARUS_RECORD_ATTEMPT" >> begun
if [ "$value" = 0 ]; then
	until [ -e armed ] || ! kill -0 $PPID; do sleep 0.05; done
	kill -9 $PPID
fi`

func TestARecordThatKillsItsWorkerIsTheOnlyDeadLetter(t *testing.T) {
	t.Parallel()
	b, dir := newBroker(t), t.TempDir()
	b.run("topic", "create", "jobs")
	b.run("group", "create", "workers", "--mode", "queue", "--bind", "jobs", "--max-attempts", "2", "--backoff", "10ms")
	b.produce(numbers(0, 100), "jobs")
	hire := func() *process {
		cmd := testbroker.Command(t, b.Addr, "consume", "--group", "workers", "--follow", "--prefetch", "100", "--session-timeout", "1500ms", "--exec", killer)
		cmd.Dir = dir
		return start(t, cmd)
	}
	s, worker, deaths := b.stub(), hire(), 0
	eventually(t, "the worker holds all", func() bool { return s.describeGroup("workers").GetSummary().GetBacklog().GetInFlight() == 100 })
	check(t, os.WriteFile(filepath.Join(dir, "armed"), nil, 0o600))
	eventually(t, "every record is settled", func() bool {
		if !worker.Running() {
			worker, deaths = hire(), deaths+1
		}
		return s.describeGroup("workers").GetSummary().GetLag() == 0
	})
	worker.Kill()

	equal(t, "deaths: one with company, and one for each attempt", deaths, 3)
	letters := parse[record](t, b.run("dlq", "list", "workers", "--output", "json"))
	equal(t, "dead letters", len(letters), 1)
	equal(t, "its value and attempts", fmt.Sprint(letters[0].Value, "/", letters[0].Attempts), "0/2")
	want := append(strings.Fields(strings.ReplaceAll(numbers(0, 100), "\n", "/1 ")), "0/1", "0/2")
	begun, err := os.ReadFile(filepath.Join(dir, "begun"))
	check(t, err)
	equal(t, "records begun, with their attempts", fmt.Sprint(slices.Sorted(strings.FieldsSeq(string(begun)))), fmt.Sprint(slices.Sorted(slices.Values(want))))
}
