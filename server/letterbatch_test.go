package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// rejectAtOnce rejects jobs in one request.
func (s *session) rejectAtOnce(some []job) {
	s.t.Helper()
	request := new(arusv1.ConsumeRequest)
	for _, j := range some {
		request.Commands = append(request.Commands, discard(j))
	}
	if err := s.stream.Send(request); err != nil {
		s.t.Fatal(err)
	}
}

func TestDeadLettersAreStoredInBatchesOfBoundedSize(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	const small, large = 500, 12
	b.put("t", 0, numberedValues("r", small)...)
	for i := range large { // Together they are over the limit of a batch.
		b.put("t", 0, fmt.Sprint(i, strings.Repeat(" ", 400_000)))
	}
	s := b.joined(worker("w", small+large))
	s.rejectAtOnce(s.receive(small + large))
	b.awaitLag("q", 0)

	var sources []int64
	for _, letter := range b.deadLetters("q") {
		sources = append(sources, letter.GetSourceOffset())
	}
	slices.Sort(sources)
	equal(t, "dead letters, and different ones", []int{len(sources), len(slices.Compact(sources))}, []int{small + large, small + large})
	batches := 0
	for from := int64(0); from < small+large; {
		reply := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "_dlq.q", Start: at(from)}))(t)
		for _, batch := range reply.GetBatches() {
			batches++
			if size := len(strings.Join(valuesOf([]*arusv1.Batch{batch}), "")); size > 1<<20 {
				t.Errorf("a batch has %d bytes", size)
			}
		}
		from = reply.GetNextOffset()
	}
	if batches > small/2 {
		t.Fatalf("%d dead letters took %d batches", small+large, batches)
	}
}
