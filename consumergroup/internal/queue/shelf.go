package queue

import (
	"container/heap"
	"slices"
)

// A shelf is a heap of records by rank. A record that changes its state some
// other way is not taken off, so whoever takes one checks that it still belongs.
type shelf []slot

type slot struct {
	rank   int64
	record *Record
}

// put and take keep clear of heap.Push and heap.Pop, which would allocate for each slot.
func (s *shelf) put(rank int64, r *Record) {
	*s = append(*s, slot{rank, r})
	heap.Fix(s, len(*s)-1)
}

func (s *shelf) take() slot {
	first := (*s)[0]
	heap.Pop(s)
	return first
}

func (s *shelf) keep(belongs func(slot) bool) {
	*s = slices.DeleteFunc(*s, func(s slot) bool { return !belongs(s) })
	heap.Init(s)
}

func (s *shelf) Len() int           { return len(*s) }
func (s *shelf) Less(i, j int) bool { return (*s)[i].rank < (*s)[j].rank }
func (s *shelf) Swap(i, j int)      { (*s)[i], (*s)[j] = (*s)[j], (*s)[i] }
func (s *shelf) Push(x any)         { *s = append(*s, x.(slot)) }

func (s *shelf) Pop() any {
	*s = slices.Delete(*s, len(*s)-1, len(*s))
	return nil
}
