package consumergroup

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func trimBefore(offset int64) TrimTopic {
	return TrimTopic{Topic: "t", Trims: []Trim{{TopicID: "t", Offset: offset}}}
}

func TestATrimWaitsForTheRecordsThatAreBeingDeadLettered(t *testing.T) {
	p := withWaitingDeadLetters(t)
	p.expect(trimBefore(2), "UNAVAILABLE")
	p.expect(trimBefore(1), "trim t to 1")
}

func TestAMemberMayFinishATrimmedRecordAndItsKeyWaitsForThat(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aaa"))
	p.expect(worker(1, "a", 5), "1: enlisted", "1: granted t [0]")
	p.expect(trimBefore(2), "trim t to 2", "1: gap from 1 to 2")
	p.expect(ack(1, 0), "1: granted t [2]")
}

func TestAShareSessionSkipsWhatWasTrimmedWhileTheQueueHadNoMember(t *testing.T) {
	p := newQueueWorld(t, nil, oneLog("aa"))
	p.expect(worker(1, "x", 1), "1: enlisted", "1: granted t [0]")
	p.expect(failFor(1, 0, time.Hour))
	p.expect(Leave{1})
	p.expect(trimBefore(1), "trim t to 1")
	session := worker(2, "y", 1)
	session.ShareMember = "consumer"
	p.expect(session, "2: enlisted")
	p.expect(Subscribe{Session: 2, Partitions: map[string][]int32{"t": {0}}}, "2: gap from 0 to 1")
	p.expect(Prefetch{Session: 2, Count: 1}, "2: granted t [1]")
}

func TestATrimReportsABoundedNumberOfGaps(t *testing.T) {
	const pairs = maxTrimGaps + 4
	p := newQueueWorld(t, nil, oneLog("a"+strings.Repeat("-a", pairs)))
	if _, err := p.run(worker(1, "a", 100)); err != nil {
		t.Fatal(err)
	}
	const end = 1 + 2*pairs
	want := []string{fmt.Sprint("trim t to ", end)}
	for i := 1; i < maxTrimGaps; i++ { // The member holds the records in between.
		want = append(want, fmt.Sprintf("1: gap from %d to %d", 2*i, 2*i+1))
	}
	p.expect(trimBefore(end), append(want, fmt.Sprintf("1: gap from %d to %d", 2*maxTrimGaps, end))...)
}
