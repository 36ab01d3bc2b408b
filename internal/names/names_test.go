package names

import (
	"errors"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/errs"
)

func TestTopicNames(t *testing.T) {
	for _, name := range []string{"a", "Orders.v2_eu-1", "...", strings.Repeat("x", 249)} {
		if err := CheckTopic(name); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
	for _, name := range []string{"", ".", "..", "a/b", "a b", "a\n", "café", "@catalog", strings.Repeat("x", 250)} {
		if err := CheckTopic(name); !errors.Is(err, errs.InvalidName) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestTheLongestGroupHasValidReservedTopics(t *testing.T) {
	group := strings.Repeat("g", 242)
	if CheckGroup(group) != nil || CheckGroup(group+"g") == nil {
		t.Fatal("the longest group name should have 242 bytes")
	}
	for _, topic := range []string{DeadLetterTopic(group), RetryTopic(group), "_DLQ.g"} {
		if CheckTopic(topic) != nil || !Reserved(topic) {
			t.Errorf("%q should be valid and reserved", topic)
		}
	}
}
