package delivery

import (
	"context"
	"errors"
	"testing"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
)

// unlimited lets a caller read every record, in any amount of memory.
type unlimited struct{}

func (unlimited) Reads(string) (filter.Any, error) { return nil, nil }
func (unlimited) ReadsAll(string) error            { return nil }
func (unlimited) Reserve(int64) bool               { return true }
func (unlimited) Granted() <-chan struct{}         { return nil }
func (unlimited) Tight() bool                      { return false }
func (unlimited) Hold(int64)                       {}
func (unlimited) Queue(int64)                      {}

// idleQueueMember returns the session of a queue's member that sends nothing, as when its client does not read.
func idleQueueMember(t *testing.T) *Session {
	s := newTestSession(t, new(arusv1.Open))
	s.member = &member{session: s, opened: new(arusv1.Opened)}
	s.member.onGroupEvent(consumergroup.Joined{})
	return s
}

func TestAMembersUnsentGrantsAreBounded(t *testing.T) {
	const largestGrant, fitting = 10_000, 4
	s := idleQueueMember(t)
	grant := func(records int) error {
		s.member.onGroupEvent(consumergroup.Granted{Topic: "t", Offsets: make([]int64, records)})
		return context.Cause(s.Context())
	}
	for i := range fitting {
		if err := grant(largestGrant); err != nil {
			t.Fatalf("grant %d is within the bound, but: %v", i, err)
		}
	}
	s.next(true)
	if err := grant(largestGrant); err != nil {
		t.Fatalf("a grant that was taken for sending made no room: %v", err)
	}
	if err := grant(1); !errors.Is(err, errs.LimitExceeded) {
		t.Fatalf("one record over the bound: got %v, want %v", err, errs.LimitExceeded)
	}
	if kept := len(s.queueMember.grants); kept != fitting {
		t.Fatalf("the session keeps %d grants, want %d", kept, fitting)
	}
}
