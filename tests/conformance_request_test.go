package tests

import (
	"fmt"
	"strings"
)

// replier starts a member that replies, in a group that has the name of its topic.
func (s *stage) replier(language, topic string) *actor {
	s.t.Helper()
	return s.drivers[language].open(s.t, language+"-replier", "join", fields{
		"server": s.Addr, "topic": topic, "group": topic, "member": language, "session_timeout_ms": 30_000, "reply": true,
	})
}

// requester returns an actor that has begun to make these requests, all at once.
func (s *stage) requester(language, topic string, timeoutMs int, records ...payload) *actor {
	s.t.Helper()
	return s.drivers[language].open(s.t, language+"-requester", "request", fields{
		"server": s.Addr, "topic": topic, "timeout_ms": timeoutMs, "records": records,
	})
}

// request returns the result of each request.
func (s *stage) request(language, topic string, records ...payload) []event {
	s.t.Helper()
	return s.requester(language, topic, int(patience.Milliseconds()), records...).await("replied", 1)[0].Results
}

func requestsAndReplies(s *stage) {
	headers := []payloadHeader{{"h", []byte{0xff}}, {"empty", []byte{}}, {"null", nil}}
	answerable := []payload{{Value: []byte{0, 0xff}, Headers: headers}, {Value: []byte{}}, {}}
	for i, replier := range languages {
		topic, mode := "to-"+replier, []string{"queue", "stream"}[i%2]
		s.run("topic", "create", topic, "--max-record-bytes", "1024")
		equal(s.t, "a request with no group", s.request(replier, topic, payload{})[0].Error, "UNROUTABLE")
		s.run("group", "create", topic, "--mode", mode, "--bind", topic, "--max-attempts", "2", "--backoff", "0s")
		s.produce("not a request\n", topic)
		worker := s.replier(replier, topic)
		for _, caller := range languages {
			what := caller + " to " + replier
			for n, result := range s.request(caller, topic, answerable...) {
				equal(s.t, what, result.Error+result.Message+result.Record.String(), answerable[n].String())
			}
			failed := s.request(caller, topic, payload{Value: []byte("poison")}, payload{Value: []byte("large")})
			equal(s.t, what, fmt.Sprint(failed[0].Error, failed[0].Unknown, failed[1].Error), "REQUEST_FAILEDfalseREQUEST_FAILED")
			contains(s.t, failed[0].Message, "poisoned")
			contains(s.t, failed[1].Message, "the handler's reply cannot be sent")
		}
		worker.close()
		// Only the poison is tried twice.
		equal(s.t, replier+"'s calls", len(worker.soFar("record")), 1+len(languages)*(len(answerable)+3))
	}
}

func repliesToCallersThatHaveGone(s *stage) {
	const timeoutMs = 3000
	workers, callers := map[string]*actor{}, map[string]*actor{}
	for _, language := range languages {
		s.run("topic", "create", language)
		s.run("group", "create", language, "--mode", "queue", "--bind", language)
		workers[language] = s.replier(language, language)
		s.request(language, language, payload{Value: []byte("ready")})
	}
	for _, language := range languages {
		callers[language] = s.requester(language, language, timeoutMs, payload{Value: []byte("gate")})
	}
	for language, worker := range workers {
		worker.await("record", 2)
		result := callers[language].await("replied", 1)[0].Results[0]
		equal(s.t, language+"'s request", fmt.Sprint(result.Error, " ", result.Unknown), "REQUEST_TIMED_OUT true")
		worker.tell("open", fields{})
		worker.close()
		equal(s.t, language+"'s records", valuesIn(worker.soFar("record")), "ready gate")
		equal(s.t, language+"'s dead letters", strings.TrimSpace(s.run("dlq", "list", language, "--output", "json")), "")
		equal(s.t, language+"'s unacked records", s.run("consume", "--group", language), "")
	}
}
