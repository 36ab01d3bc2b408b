package multiraft

import "slices"

// A waiter is a callback that waits for an index. done gets nil once the index has been applied, or
// an error if it might never be.
type waiter struct {
	index uint64
	done  func(error)
}

// The types below hold waiters. Each has a takeDue method, which removes the waiters whose index is
// at most applied, and appends them to due. The caller calls them after it has released Group.mu.

// A proposalQueue holds a leader's proposals that have not been applied, in index order.
type proposalQueue []waiter

func (q *proposalQueue) add(index uint64, done func(error)) { *q = append(*q, waiter{index, done}) }

func (q *proposalQueue) takeDue(due []waiter, applied uint64) []waiter {
	proposals := *q
	n := 0
	for n < len(proposals) && proposals[n].index <= applied {
		n++
	}
	due = append(due, proposals[:n]...)
	*q = slices.Delete(proposals, 0, n)
	return due
}

// pendingReads holds a leader's linearizable reads, by the id of their ReadIndex request. A read's
// index is 0 until Raft answers the request.
type pendingReads map[uint64]waiter

func (r *pendingReads) add(request uint64, done func(error)) {
	if *r == nil {
		*r = pendingReads{}
	}
	(*r)[request] = waiter{done: done}
}

// answer records the index that a read must wait for. It ignores an unknown request, such as one
// from an earlier term.
func (r *pendingReads) answer(request, index uint64) {
	if read, ok := (*r)[request]; ok {
		(*r)[request] = waiter{index, read.done}
	}
}

func (r *pendingReads) takeDue(due []waiter, applied uint64) []waiter {
	for request, read := range *r {
		if read.index != 0 && read.index <= applied {
			due = append(due, read)
			delete(*r, request)
		}
	}
	return due
}

// applyWaiters holds the callers of Group.Await, whose indexes are in no order. Unlike proposals and
// reads, they keep waiting when the leader changes.
type applyWaiters []waiter

func (a *applyWaiters) add(index uint64, done func(error)) { *a = append(*a, waiter{index, done}) }

func (a *applyWaiters) takeDue(due []waiter, applied uint64) []waiter {
	*a = slices.DeleteFunc(*a, func(w waiter) bool {
		if w.index <= applied {
			due = append(due, w)
		}
		return w.index <= applied
	})
	return due
}
