package tests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// queueStyles are the ways to be a queue's member.
var queueStyles = slices.DeleteFunc(slices.Clone(memberStyles), func(st style) bool { return st.poll })

// fill makes the topic t, with records given as KEY:VALUE.
func (s *stage) fill(records ...string) {
	s.t.Helper()
	s.run("topic", "create", "t")
	s.produce(strings.Join(records, "\n"), "t", "--key-separator", ":")
}

// worker starts a member of a queue of t. Its session outlasts the test, so what it holds moves only if it lets go.
func (s *stage) worker(st style, group string, settings fields) *actor {
	s.t.Helper()
	command := fields{"server": s.Addr, "topic": "t", "group": group, "mode": "queue", "session_timeout_ms": (2 * patience).Milliseconds()}
	maps.Copy(command, settings)
	return st.start(s.t, s.drivers[st.language], command)
}

// workers starts a member of each style, in a queue of the style's name.
func (s *stage) workers(settings fields) (members []*actor) {
	s.t.Helper()
	for _, st := range queueStyles {
		members = append(members, s.worker(st, st.name, settings))
	}
	return members
}

// awaitQueue waits until a queue has that many unsettled records, and that many of them in its members' hands.
func (s *stage) awaitQueue(group string, lag, inFlight int64) {
	s.t.Helper()
	admin := s.stub()
	eventually(s.t, fmt.Sprintf("queue %s has %d records, with %d in flight", group, lag, inFlight), func() bool {
		reply, err := call[arusv1.DescribeGroupResponse](admin, "AdminService/DescribeGroup", &arusv1.DescribeGroupRequest{Name: group})
		return err == nil && reply.GetSummary().GetLag() == lag && reply.GetSummary().GetBacklog().GetInFlight() == inFlight
	})
}

// calls tells each call of a handler as VALUE#ATTEMPT.
func calls(events []event) (told []string) {
	for _, e := range events {
		told = append(told, fmt.Sprintf("%s#%d", e.Record.Value, e.Attempt))
	}
	return told
}

func inOrder(events []event) string { return strings.Join(calls(events), " ") }

func inAnyOrder(events []event) string {
	return strings.Join(slices.Sorted(slices.Values(calls(events))), " ")
}

func gatedKey(s *stage) {
	s.fill("a:gate", "a:a2", "b:b1", "a:a3", "b:b2", "c:c1")
	for _, m := range s.workers(fields{"concurrency": 4}) {
		m.await("record", 4)
		s.awaitQueue(m.name, 3, 1)
		equal(s.t, m.name+" with its gate shut", inAnyOrder(m.soFar("record")), "b1#1 b2#1 c1#1 gate#1")
		m.tell("open", fields{})
		s.awaitQueue(m.name, 0, 0)
		m.close()
		equal(s.t, m.name+" with its gate open", inOrder(m.soFar("record")[4:]), "a2#1 a3#1")
	}
}

func poisonInAQueue(s *stage) {
	s.fill("k:before", "k:poison", "k:after")
	for _, st := range queueStyles {
		s.run("group", "create", st.name, "--mode", "queue", "--backoff", "10ms")
	}
	for _, m := range s.workers(fields{"concurrency": 4}) {
		const thrice = "poison#1 poison#2 poison#3"
		equal(s.t, m.name, inOrder(m.await("record", 5)), "before#1 "+thrice+" after#1")
		letters := parse[record](s.t, s.run("dlq", "list", m.name, "--output", "json"))
		equal(s.t, m.name+"'s dead letters", fmt.Sprint(len(letters), letters[0].Value, letters[0].Attempts), "1poison3")
		contains(s.t, letters[0].Error, "poisoned")

		s.run("dlq", "redrive", m.name)
		m.await("record", 8)
		s.awaitGroup(m.name, "has given up on it again", func(g groupStatus) bool { return caughtUp(g) && g.DeadLetters == 1 })
		m.close()
		redriven := m.soFar("record")[5:]
		equal(s.t, m.name+" after a redrive", inOrder(redriven), thrice)
		equal(s.t, "the redriven record's place", fmt.Sprint(redriven[0].Topic, redriven[0].Offset), "t1")
	}
}

func closeWithPrefetched(s *stage) {
	s.fill("a:gate", "b:b", "c:c", "d:d")
	for i, m := range s.workers(fields{"prefetch": 10}) {
		m.await("record", 1)
		s.awaitQueue(m.name, 4, 4)
		successor := s.worker(queueStyles[(i+1)%len(queueStyles)], m.name, nil)
		m.tell("close", fields{})
		equal(s.t, m.name+"'s successor", inAnyOrder(successor.await("record", 3)), "b#1 c#1 d#1")
		equal(s.t, m.name+"'s closes while its handler runs", len(m.soFar("closed")), 0)

		m.tell("open", fields{})
		m.await("closed", 1)
		successor.close()
		s.awaitQueue(m.name, 0, 0)
		equal(s.t, m.name, inOrder(m.soFar("record")), "gate#1")
		equal(s.t, m.name+"'s successor's records", len(successor.soFar("record")), 3)
	}
}

func killWithRecordsHeld(s *stage) {
	s.fill("a:gate", "a:a2", "b:before")
	members := s.workers(fields{"concurrency": 2})
	for _, m := range members {
		m.await("record", 2)
		s.awaitQueue(m.name, 2, 1)
	}
	s.Kill()
	s.serveAgain()
	s.produce("after\n", "t", "--key", "b")
	for _, m := range members {
		m.await("record", 3) // It has reconnected, and its handler is still blocked at the gate.
		s.awaitQueue(m.name, 2, 1)
		m.tell("open", fields{})
		s.awaitQueue(m.name, 0, 0)
		m.close()
		got := m.soFar("record")
		equal(s.t, m.name, inAnyOrder(got[:2])+" "+inOrder(got[2:]), "before#1 gate#1 after#1 a2#1")
	}
}

func drainWithRecordsHeld(s *stage) {
	s.Terminate()
	s.serveAgain("--drain-timeout", (2 * patience).String()) // Only the members can end this drain.
	s.fill("a:gate", "b:b", "a:a2")
	members := s.workers(fields{"prefetch": 10})
	for _, m := range members {
		m.await("record", 1)
		s.awaitQueue(m.name, 3, 2)
	}
	s.Signal(syscall.SIGTERM)
	for _, m := range members {
		s.awaitQueue(m.name, 3, 1) // It has given back what it had not begun.
	}
	for _, m := range members {
		m.tell("open", fields{})
	}
	s.Succeeds()
	s.serveAgain()
	for _, m := range members {
		s.awaitQueue(m.name, 0, 0)
		m.close()
		equal(s.t, m.name, inAnyOrder(m.soFar("record")), "a2#1 b#1 gate#1")
	}
}

func sharedQueue(s *stage) {
	const perStep = 50
	s.run("topic", "create", "t")
	p, total := s.producer("go", "t", "none"), 0
	flow := func() {
		p.beginSend(series("p", total, perStep))
		total += perStep
	}
	// A member with no room but for its gate leaves the next gate to the next member, so each is known to have joined.
	var members []*actor
	for _, st := range queueStyles {
		p.send(payload{Value: []byte("gate")})
		m := s.worker(st, "g", fields{"prefetch": 1})
		m.await("record", 1)
		members = append(members, m)
	}
	for _, m := range members {
		m.tell("open", fields{})
	}
	s.awaitQueue("g", 0, 0)
	flow()
	for _, m := range members { // Each leaves while records flow.
		m.await("record", 2)
		flow()
		if m == members[len(members)-1] {
			p.await("sent", p.sends)
			s.awaitQueue("g", 0, 0)
		}
		m.close()
	}
	p.close()

	var all []event
	for _, m := range members {
		mine := m.soFar("record")[1:]
		last := map[string]int64{}
		for _, e := range mine {
			if key := string(e.Record.Key); e.Attempt != 1 || e.Offset <= last[key] {
				s.t.Fatalf("%s got attempt %d at offset %d after offset %d of key %s", m.name, e.Attempt, e.Offset, last[key], key)
			}
			last[string(e.Record.Key)] = e.Offset
		}
		all = append(all, mine...)
	}
	slices.SortFunc(all, func(a, b event) int { return cmp.Compare(a.Offset, b.Offset) })
	checkSeries(s.t, "the queue", all, total, false)
}
