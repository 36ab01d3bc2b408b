package tests

import (
	"fmt"
	"strings"
)

// killerRecord kills each style's member whenever it reaches one record. The poll loop stands for
// Java, since each death costs the start of a JVM.
func killerRecord(s *stage) {
	s.run("topic", "create", "t")
	s.produce("before\nhang\nafter\n", "t")
	doomed := []style{{name: "go", language: "go", member: true}, {name: "java", language: "java", member: true, poll: true}}
	for _, st := range doomed {
		s.run("group", "create", st.name, "--bind", "t", "--max-attempts", "1")
		for life := range 3 { // After two deaths the record is delivered alone, so the third death is counted against it.
			d := startDriver(s.t, st.language)
			m := st.start(s.t, d, fields{"server": s.Addr, "topic": "t", "group": st.name, "session_timeout_ms": 30_000, "hang": true})
			eventually(s.t, fmt.Sprint(st.name, " reached the record in life ", life), func() bool {
				return strings.Contains(inOrder(m.soFar("record")), "hang")
			})
			s.awaitGroup(st.name, "has committed the first record", func(g groupStatus) bool { return g.Partitions[0].Committed == 1 })
			d.Kill()
			eventually(s.t, st.name+" was disconnected", func() bool {
				return strings.Contains(s.run("group", "describe", st.name), "(disconnected)")
			})
		}
		c := s.consumer(st, "t", st.name)
		equal(s.t, st.name, inOrder(c.await("record", 1)), "after#1")
		c.close()
		contains(s.t, s.run("dlq", "list", st.name), "t/0@1")
	}
}

func rejoinAfterUnbinding(s *stage) {
	s.run("topic", "create", "t")
	s.produce("old\n", "t")
	var members []*actor
	for _, st := range memberStyles {
		m := s.consumer(st, "t", st.name)
		m.await("record", 1)
		s.run("group", "update", st.name, "--unbind", "t", "--yes")
		members = append(members, m)
	}
	s.Kill()
	s.serveAgain()
	for _, m := range members {
		s.awaitConnected(m.name)
		contains(s.t, s.run("group", "describe", m.name, "--output", "json"), `"bindings":[]`)
		s.run("group", "update", m.name, "--bind", "t", "--from", "latest")
	}
	s.produce("new\n", "t")
	for _, m := range members {
		equal(s.t, m.name, inOrder(m.await("record", 2)), "old#1 new#1")
		m.close()
	}
}
