package server_test

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// joinApart joins over a connection of its own. Closing the stream instead would say Leave.
func (b *broker) joinApart(join *arusv1.Join) (*session, net.Conn) {
	conn, transport := must(net.Dial("tcp", b.server.Addr()))(b.t), cleartextHTTP2()
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	return visitor{broker: b}.over(transport).join(join), conn
}

// breakStream closes a member's connection, and waits until the group has noticed.
func (b *broker) breakStream(conn net.Conn, id string) {
	b.t.Helper()
	must(0, conn.Close())(b.t)
	b.eventually(id+" was cut off", func() bool {
		for _, m := range b.group("q").GetMembers() {
			if m.GetId() == id && m.GetConnected() {
				return false
			}
		}
		return true
	})
}

func TestALeaseThatRunsOutEvictsUnlessItIsExtended(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("kept", "dropped")
	diligent, negligent := worker("diligent", 1), worker("negligent", 1)
	diligent.ProgressTimeout, negligent.ProgressTimeout = durationpb.New(time.Second), durationpb.New(1500*time.Millisecond)
	s := b.join(diligent)
	kept := s.expectOne("kept")
	idle := b.joined(negligent)
	b.eventually("the longer lease ran out", func() bool {
		s.must(extend(kept))
		return len(b.group("q").GetMembers()) == 1
	})
	refused(t, idle.ending(), errs.MemberEvicted)
	s.must(ack(kept))
	s.expect("dropped!")
}

func TestExtendingOneRecordDoesNotExtendAnother(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("extended", "forgotten")
	join := worker("m", 2)
	join.ProgressTimeout = durationpb.New(500 * time.Millisecond)
	s := b.join(join)
	request := &arusv1.ConsumeRequest{Commands: []*arusv1.Command{extend(s.expect("extended", "forgotten")[0])}}
	b.eventually("the member was evicted", func() bool {
		_ = s.stream.Send(request) // ending gives the reason.
		return len(b.group("q").GetMembers()) == 0
	})
	refused(t, s.ending(), errs.MemberEvicted)
}

func TestAReturningMemberKeepsWhatItSaysItHolds(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*broker, net.Conn) *broker{
		"replaced stream": func(b *broker, _ net.Conn) *broker { return b },
		"broken stream":   func(b *broker, conn net.Conn) *broker { b.breakStream(conn, "m"); return b },
		"power cut":       func(b *broker, _ net.Conn) *broker { return b.afterPowerCut() },
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t).withQueue("a1", "acked", "unbegun", "dropped", "a2")
			s, conn := b.joinApart(worker("m", 10))
			got := s.expect("a1", "acked", "unbegun", "dropped")
			s.must(ack(got[1]))

			s = interrupt(b, conn).join(returning("m", 10, got[0], got[1], job{delivery: got[0].delivery, offset: 99}))
			equal(t, "held", s.held(), []int64{0})
			s.expect("unbegun", "dropped") // They come back together and with no attempt counted, so the queue does not suspect them of killing the member.
			s.must(ack(got[0]))
			s.expect("a2")
		})
	}
}

func TestAReturningMemberCannotTakeBackWhatAnotherHas(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("job")
	join := worker("m", 1)
	join.SessionTimeout = brief
	s, conn := b.joinApart(join)
	lost := s.expectOne("job")
	b.breakStream(conn, "m")
	other := b.join(worker("other", 1))
	taken := other.expectOne("job!")

	s = b.join(returning("m", 1, lost))
	equal(t, "held", s.held(), []int64{})
	refused(t, s.do(ack(lost)), errs.NotAssigned)
	other.must(ack(taken))
}

func TestAfterARestartAQueueWaitsForItsEarlierMembers(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2", "b1")
	running := b.join(worker("m", 1)).expectOne("a1")

	b = b.afterPowerCut()
	newcomer := b.joined(worker("newcomer", 10))
	newcomer.gotNothing("while the member may still return")
	s := b.join(returning("m", 1, running))
	equal(t, "held", s.held(), []int64{0})
	newcomer.expect("b1")
	s.must(prefetch(0))
	s.must(ack(running))
	newcomer.expect("a2")
}

func TestAfterARestartAQueueGivesUpOnAMemberThatStaysAway(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "a2")
	join := worker("m", 10)
	join.SessionTimeout = durationpb.New(300 * time.Millisecond)
	b.join(join).expect("a1")
	equal(t, "delivered", b.afterPowerCut().join(worker("newcomer", 10)).take(1), []string{"a1"})
}

// A member that joins again with no Holding counts as having crashed on the records that it held.
func TestADeadMembersRecordsAreTriedAloneAndOnlyTheKillerIsBlamed(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("before", "killer", "after")
	b.configure("q", &arusv1.GroupConfig{MaxAttempts: new(int32(2))})
	b.join(worker("m", 10)).expect("before", "killer", "after")

	var deaths, acked []string
	for s := b.join(worker("m", 10)); len(deaths) < 2 || len(acked) < 2; {
		got := s.receive(1)
		equal(t, "records in flight with a suspect", b.group("q").GetSummary().GetBacklog().GetInFlight(), 1)
		if string(got[0].GetValue()) == "killer" {
			deaths, s = append(deaths, got[0].String()), b.join(worker("m", 10))
			s.assigned()
		} else {
			acked = append(acked, got[0].String())
			s.must(ack(got[0]))
		}
	}
	equal(t, "died of", deaths, []string{"killer", "killer!"})
	equal(t, "acked", acked, []string{"before", "after"})
	equal(t, "dead letters", b.awaitDeadLetters("q", 1), []string{"killer@1*2"})
}

func TestSuspectsAreNotStarvedByABusyQueue(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("suspect", "accomplice")
	b.join(worker("m", 10)).expect("suspect", "accomplice")
	const backlog = 500
	b.enqueue("t", 0, make([]string, backlog)...)
	s := b.join(worker("m", 10))
	for seen, cleared := 0, 0; cleared < 2; {
		for _, j := range s.receive(1) {
			if seen++; j.offset < 2 {
				cleared++
			}
			s.must(ack(j))
		}
		if seen > backlog/2 {
			t.Fatalf("%d records went before the suspects", seen)
		}
	}
}

func TestADrainUsesNoAttempt(t *testing.T) {
	t.Parallel()
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: time.Hour}))(t).withQueue("a1", "unbegun", "a2")
	b.configure("q", &arusv1.GroupConfig{MaxAttempts: new(int32(1))})
	s := b.join(worker("m", 10))
	got := s.expect("a1", "unbegun")

	stopped := make(chan error)
	go func() { stopped <- b.server.Shutdown(context.Background()) }()
	next(s, (*arusv1.Event).GetDraining)
	s.must(release(got[1]))
	s.must(ack(got[0]))
	refused(t, s.ending(), errs.Draining) // If it had handed out more records, it would wait an hour for them.
	equal(t, "the shutdown's error", <-stopped, nil)

	must(startOn(t, b.disk, Config{}))(t).join(returning("m", 10)).expect("unbegun", "a2")
}

func TestADrainThatRunsOutOfTimeUsesNoAttempt(t *testing.T) {
	t.Parallel()
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: 50 * time.Millisecond}))(t).withQueue("slow")
	b.configure("q", &arusv1.GroupConfig{MaxAttempts: new(int32(1))})
	join := worker("m", 1)
	join.SessionTimeout = brief
	s := b.join(join)
	s.expect("slow")
	equal(t, "the shutdown's error", b.server.Shutdown(context.Background()), nil)
	refused(t, s.ending(), errs.Draining)

	must(startOn(t, b.disk, Config{}))(t).join(worker("other", 1)).expect("slow")
}

func TestMembersOfAQueueTakeOnlyTheirTopics(t *testing.T) {
	t.Parallel()
	b := start(t)
	for _, topic := range []string{"mail", "sms", "fax"} {
		b.topic(topic, 1)
	}
	mailer, texter := b.joined(worker("mailer", 10, "mail")), b.joined(worker("texter", 10, "sms"))
	b.bind("q", whole("fax"))
	b.enqueue("fax", 0, "a1")
	b.enqueue("mail", 0, "a2") // A key orders records only within a partition.
	b.enqueue("sms", 0, "a3")
	equal(t, "topic", mailer.expectOne("a2").delivery.GetTopic(), "mail")
	equal(t, "topic", texter.expectOne("a3").delivery.GetTopic(), "sms")
	b.awaitBacklog("q", "ready=1 in-flight=2")

	mailer.must(leave())
	b.join(worker("anyone", 10)).expect("a1", "a2")
}

func TestAQueueTakesTurnsAmongPartitions(t *testing.T) {
	t.Parallel()
	const backlog = 2000
	b := start(t)
	b.topic("t", 3)
	for p := range int32(3) {
		b.enqueue("t", p, make([]string, backlog)...)
	}
	s := b.join(worker("m", 20, "t"))
	for served, total := map[int32]bool{}, 0; len(served) < 3; {
		got := s.receive(1)
		served[got[0].delivery.GetPartition()] = true
		if total += len(got); total >= backlog {
			t.Fatalf("%d records came from the partitions %v", total, served)
		}
		s.must(ack(got...))
	}
}
