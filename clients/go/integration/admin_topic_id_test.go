package integration

import (
	"errors"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
)

func TestATopicsIDIsNotSentToABrokerThatWouldIgnoreIt(t *testing.T) {
	t.Parallel()
	_, client := startScript(t) // It lists no feature.
	if _, err := client.Admin().UpdateTopicWithID(bounded(t), "t", "id", nil); !errors.Is(err, arus.ErrUpgradeRequired) {
		t.Errorf("the update gave %v", err)
	}
	if err := client.Admin().DeleteTopicWithID(bounded(t), "t", "id"); !errors.Is(err, arus.ErrUpgradeRequired) {
		t.Errorf("the deletion gave %v", err)
	}
	if err := client.Admin().DeleteTopicWithID(bounded(t), "t", ""); !errors.Is(err, arus.ErrInvalidRequest) {
		t.Errorf("a deletion with no id gave %v", err)
	}
}
