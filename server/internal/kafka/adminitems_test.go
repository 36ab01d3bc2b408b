package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/arusmq/arus/internal/errs"
)

func TestAClientIsToldToRepeatOnlyARequestThatChangedNothing(t *testing.T) {
	unavailable := errs.Unavailable.New("no controller")
	for _, c := range []struct {
		other error // the result of the request's other item
		want  *kerr.Error
	}{
		{unavailable, kerr.NotController},
		{errs.TopicExists.New("it exists"), kerr.NotController},
		{nil, kerr.RequestTimedOut},
		{errs.OutcomeUnknown.New("no answer"), kerr.RequestTimedOut},
	} {
		codes := controllerCodes(t.Context(), []itemResult[string, string]{{err: unavailable}, {err: c.other}})
		if got := kerr.TypedErrorForCode(codes.of(unavailable)); got != c.want {
			t.Errorf("beside %v: got %v, want %v", c.other, got, c.want)
		}
	}
}
