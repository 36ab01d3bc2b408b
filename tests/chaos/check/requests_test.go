package check

import (
	"testing"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

func TestTheRulesOfRequests(t *testing.T) {
	handled := history.Event{Op: history.Answering}
	answered := history.Event{Op: history.Answered, Text: history.AnswerTo("a")}
	for name, c := range map[string]struct {
		events []history.Event
		want   Kind
	}{
		"answered":            {[]history.Event{handled, answered}, ""},
		"delivered twice":     {[]history.Event{handled, answered, handled}, ""},
		"rejected":            {[]history.Event{handled, {Op: history.RequestFailed, Text: "gave up: " + history.AnswerTo("a")}}, ""},
		"expired":             {[]history.Event{{Op: history.RequestFailed, Text: "gave up: expired"}}, ""},
		"unknown and handled": {[]history.Event{{Op: history.RequestUnknown, At: history.RequestTimeout}, handled}, ""},
		"another's reply":     {[]history.Event{handled, {Op: history.Answered, Text: history.AnswerTo("ab")}}, WrongReply},
		"another's error":     {[]history.Event{handled, {Op: history.RequestFailed, Text: history.AnswerTo("ab")}}, WrongReply},
		"late":                {[]history.Event{{Op: history.RequestUnknown, At: time.Minute}}, RequestHangs},
		"never ended":         {nil, RequestHangs},
		"stored twice":        {[]history.Event{handled, {Op: history.Answering, Offset: 1}, answered}, RequestResent},
		"refused and handled": {[]history.Event{{Op: history.RequestRefused}, handled}, RefusedHandled},
	} {
		events := append([]history.Event{{Op: history.Requesting}}, c.events...)
		for i := range events {
			events[i].Line, events[i].Value = i+1, "a"
		}
		checker := &checker{Result: Result{Anomalies: map[Kind]*Anomaly{}}, events: events}
		checker.checkRequests()
		if found := checker.Anomalies; c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || found[c.want] == nil) {
			t.Errorf("%s: got %v, want %q", name, found, c.want)
		}
	}
}
