package tests

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

const (
	orderedKeys, stepsPerKey = 1000, 6
	orderedMembers, handlers = 4, 8
)

// A workLog is what all workers of a queue have done. Each record's value is its step within its key.
type workLog struct {
	mu       sync.Mutex
	next     map[string]int  // by key, the step that is due
	failures map[string]int  // by key, of that step
	inHand   map[string]bool // by key
	done     int
	faults   []error
	allBusy  chan struct{} // closed once every worker has had a record at the same time
	fill     sync.Once
}

// failuresOf is how often a record fails. With 3 it is dead-lettered.
func failuresOf(offset int64) int {
	if offset%53 == 0 {
		return 1 + int(offset%3)
	}
	return 0
}

func (l *workLog) begin(r *arus.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := string(r.Key)
	if l.inHand[key] || string(r.Value) != strconv.Itoa(l.next[key]) || r.Attempt != l.failures[key]+1 {
		l.faults = append(l.faults, fmt.Errorf("key %s got step %s, attempt %d, when step %d was due with %d failures; in another hand: %v",
			key, r.Value, r.Attempt, l.next[key], l.failures[key], l.inHand[key]))
	}
	if l.inHand[key] = true; len(l.inHand) == orderedMembers*handlers {
		l.fill.Do(func() { close(l.allBusy) })
	}
}

func (l *workLog) end(r *arus.Record) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := string(r.Key)
	delete(l.inHand, key)
	if r.Attempt <= failuresOf(r.Offset) {
		l.failures[key]++
		err = errors.New("not this time")
	}
	if err == nil || r.Attempt == 3 {
		l.next[key]++
		l.failures[key] = 0
		l.done++
	}
	return err
}

func (l *workLog) handle(ctx context.Context, r *arus.Record) error {
	l.begin(r)
	select {
	case <-l.allBusy:
	case <-ctx.Done():
	}
	time.Sleep(time.Duration(r.Offset%4) * time.Millisecond) // Uneven work lets records overtake each other.
	return l.end(r)
}

func (l *workLog) finished(t *testing.T) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	check(t, errors.Join(l.faults...))
	return l.done == orderedKeys*stepsPerKey
}

func TestThirtyTwoWorkersShareAPartitionAndKeepEachKeyInOrder(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "jobs")
	b.run("group", "create", "workers", "--mode", "queue", "--bind", "jobs", "--backoff", "20ms")
	// Each key comes in runs of three, which would go out together but for the key.
	var input strings.Builder
	var doomed int64
	for i := range orderedKeys * stepsPerKey {
		fmt.Fprintf(&input, "%d:%d\n", i/3%orderedKeys, i/(3*orderedKeys)*3+i%3)
		if failuresOf(int64(i)) == 3 {
			doomed++
		}
	}
	b.produce(input.String(), "jobs", "--key-separator", ":")

	l := &workLog{next: map[string]int{}, failures: map[string]int{}, inHand: map[string]bool{}, allBusy: make(chan struct{})}
	for range orderedMembers {
		client, err := arus.NewClient(arus.Config{Servers: []string{b.Addr}, Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		defer client.Close()
		_, err = client.NewConsumer(t.Context(), arus.ConsumerConfig{Group: "workers", Concurrency: handlers}, l.handle)
		check(t, err)
	}
	s := b.stub()
	eventually(t, "every record is settled", func() bool { return l.finished(t) && s.describeGroup("workers").GetSummary().GetLag() == 0 })
	equal(t, "nothing came again", l.finished(t), true)
	equal(t, "dead letters", s.describeGroup("workers").GetSummary().GetDeadLetters(), doomed)
}
