package replica

import (
	"context"

	"github.com/arusmq/arus/replication/timeindex"
)

// Found is an offset that a lookup gave.
type Found struct {
	Offset int64
	// Term is the Raft term that the offset belongs to.
	Term uint64
	// Time is that of the record that a search by time found, in Unix milliseconds. Otherwise it is -1.
	Time int64
}

// NotFound is the result of a lookup that has no answer.
var NotFound = Found{Offset: -1, Time: -1}

// Confirmed is a partition as its leader saw it, after a majority had confirmed that it leads. It answers lookups.
type Confirmed struct {
	// Bounds include every record that any replica had made readable before the confirmation.
	Bounds Bounds
	// Isolation says where a search by time stops. Before the stable offset it never finds an aborted record.
	Isolation  Isolation
	term       uint64
	tail       timeindex.Range
	rangeBytes int
	replica    *Replica
}

// Confirmed returns the partition as of some moment during the call. Only the leader serves it, and only once it has
// applied the first entry of its own term.
func (r *Replica) Confirmed(ctx context.Context) (Confirmed, error) {
	if err := r.Confirm(ctx); err != nil {
		return Confirmed{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return Confirmed{}, r.NotLeader()
	}
	return Confirmed{Bounds: r.bounds, term: r.leader.term, tail: r.leader.tail.Range, rangeBytes: r.retention.timeRangeBytes(), replica: r}, nil
}

// Latest returns the stable offset, with the leader's term.
func (c Confirmed) Latest() Found { return Found{Offset: c.Bounds.End, Term: c.term, Time: -1} }

// Earliest returns the start, with the term of its record. In an empty partition that is the leader's term.
func (c Confirmed) Earliest() Found {
	found := Found{Offset: c.Bounds.Start, Term: c.term, Time: -1}
	// Raft begins a term with an entry that has no records, so the point after it has the term's first offset.
	for _, first := range c.replica.storage.Log().Terms() {
		if first.Offset <= found.Offset {
			found.Term = min(first.Term, c.term)
		}
	}
	return found
}

// EndOfTerm returns the offset after the last record of a term, with the latest term of the log that is not after that
// one. It returns NotFound for a term after the leader's, which can only be that of another log.
//
// A reader that is past this offset, and whose last record had that term, has read records that are lost. So the offset
// errs only upward: for a term whose records are all trimmed, it is the start of the partition.
func (c Confirmed) EndOfTerm(term uint64) Found {
	if term > c.term {
		return NotFound
	}
	found := Found{Offset: c.Bounds.LogEnd(), Term: term, Time: -1}
	for _, first := range c.replica.storage.Log().Terms() {
		if first.Term > term {
			found.Offset = min(max(first.Offset, c.Bounds.Start), c.Bounds.LogEnd())
			break
		}
		found.Term = first.Term
	}
	return found
}
