package tests

import "strings"

// recreatedTopic replaces a topic under members of both modes: once at a stroke, and once with a restart while it is missing.
func recreatedTopic(s *stage) {
	s.fill("a:first")
	members := s.workers(nil)
	for _, st := range memberStyles {
		st.name += "-stream"
		members = append(members, s.consumer(st, "t", st.name))
	}
	awaitAll := func(records int) {
		for _, m := range members {
			m.await("record", records)
			s.awaitGroup(m.name, "has caught up", caughtUp)
		}
	}
	awaitAll(1)

	s.run("topic", "delete", "t", "--yes")
	s.fill("a:second")
	awaitAll(2)

	s.run("topic", "delete", "t", "--yes")
	s.Kill()
	s.serveAgain()
	for _, m := range members {
		s.awaitConnected(m.name)
	}
	s.fill("a:third")
	awaitAll(3)
	for _, m := range members {
		m.close()
		equal(s.t, m.name, inOrder(m.soFar("record")), "first#1 second#1 third#1")
	}
}

func (s *stage) awaitConnected(group string) {
	s.t.Helper()
	eventually(s.t, "group "+group+" has a connected member", func() bool {
		return strings.Contains(s.run("group", "describe", group, "--output", "json"), `"connected":true`)
	})
}
