package chaos

import (
	"errors"
	"strings"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/tests/chaos/history"
)

// stuckSuffix ends the values at which the groups for rejections fail on every attempt. They have no limit on attempts.
const stuckSuffix = "!stuck"

var errStuck = errors.New("stuck")

// rejectStuck publishes records that hold its groups up, and rejects each as an operator finds it.
func rejectStuck(inj *injection) {
	f := inj.filtered
	inj.note("%v", groupsFor(forRejects))
	defer inj.note("ends")
	_ = f.publishEnding(f.anyBroker(), f.events, len(history.Routes), func(uint64) string { return stuckSuffix }) // The history has what was acknowledged.
	for range 6 {
		inj.sleep(between(inj.Rand, 0, 300*time.Millisecond))
		for _, group := range groupsFor(forRejects) {
			f.rejectBlockers(group)
		}
	}
}

// rejectBlockers rejects the stuck records that a group shows. A call may fail or be repeated,
// and the checker wants exactly one dead letter of each record all the same.
func (f *filtered) rejectBlockers(group string) {
	described, _ := f.describe(group)
	for _, p := range described.GetPartitions() {
		offset, lastError := p.GetCommittedOffset(), p.GetLastError()
		if blocker := p.GetBlocker(); blocker != nil {
			offset, lastError = blocker.GetOffset(), blocker.GetLastError()
		}
		if strings.Contains(lastError, errStuck.Error()) {
			request := &arusv1.RejectRecordRequest{Group: group, Topic: p.GetTopic(), Partition: p.GetPartition(), Offset: &offset}
			_, _ = call(f.run, f.anyBroker().admin.RejectRecord, request)
		}
	}
}
