package check

import (
	"strings"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

// The kinds that requests can show.
const (
	WrongReply     Kind = "a caller gets another request's reply or error"
	RequestHangs   Kind = "a request outlasts its deadline"
	RequestResent  Kind = "a request is stored twice"
	RefusedHandled Kind = "a refused request is handled"
)

// schedulingSlack is how late a busy machine may run a caller whose deadline has passed.
const schedulingSlack = 5 * time.Second

func (c *checker) checkRequests() {
	waiting := map[string]*history.Event{} // by value, the Requesting events with no result yet
	handled := map[string]*history.Event{} // the first Answering event of each
	var refusals []*history.Event
	for e := range c.all {
		switch e.Op {
		case history.Requesting:
			waiting[e.Value] = e
		case history.Answering:
			if first := handled[e.Value]; first == nil {
				handled[e.Value] = e
			} else if spotOf(first) != spotOf(e) {
				c.report(RequestResent, e, "%s is at %v and at %v", e.Value, spotOf(first), spotOf(e))
			}
		case history.Answered, history.RequestFailed, history.RequestRefused, history.RequestUnknown:
			c.checkRequestResult(waiting[e.Value], e)
			delete(waiting, e.Value)
			if e.Op == history.RequestRefused {
				refusals = append(refusals, e)
			}
		}
	}
	for _, e := range waiting {
		c.report(RequestHangs, e, "%s never ended", e.Value)
	}
	for _, e := range refusals {
		if handled[e.Value] != nil {
			c.report(RefusedHandled, handled[e.Value], "%s was refused with %q", e.Value, e.Text)
		}
	}
}

func (c *checker) checkRequestResult(request, result *history.Event) {
	if took := result.At - request.At; took > history.RequestTimeout+schedulingSlack {
		c.report(RequestHangs, result, "%s took %v", result.Value, took)
	}
	own := history.AnswerTo(result.Value)
	// A request may also fail for a cause that is not a handler's, such as its expiry.
	anyAnswer, _, _ := strings.Cut(own, "(")
	wrongError := result.Op == history.RequestFailed && strings.Contains(result.Text, anyAnswer) && !strings.Contains(result.Text, own)
	if wrongError || result.Op == history.Answered && result.Text != own {
		c.report(WrongReply, result, "%s got %q", result.Value, result.Text)
	}
}
