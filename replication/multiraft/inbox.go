package multiraft

import "sync"

// maxInboxEvents limits an inbox while its group is stalled, for example by the disk.
const maxInboxEvents = 1 << 16

// An inbox holds the events, such as received messages, that a group's next worker will run with
// Group.mu held. Adding one never waits for the group, so a slow group blocks neither a peer link
// nor the syncer.
type inbox struct {
	mu     sync.Mutex
	events []func()
	bytes  int64
}

// put adds an event that holds this much memory.
func (b *inbox) put(event func(), bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, event)
	b.bytes += bytes
}

// take empties the inbox, and returns its events in order with their total size.
func (b *inbox) take() (events []func(), bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	events, bytes, b.events, b.bytes = b.events, b.bytes, nil, 0
	return events, bytes
}

// full reports whether messages from peers should be dropped. put still accepts events, because a
// peer resends a dropped message, but an event from this broker would be lost.
func (b *inbox) full() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.events) >= maxInboxEvents
}
