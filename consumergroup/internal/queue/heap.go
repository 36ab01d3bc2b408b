package queue

import (
	"container/heap"
	"slices"
)

// A recordHeap is a min-heap of records by rank. An entry is not removed when its record changes state, so whoever
// takes an entry must check the record's state.
type recordHeap []heapEntry

type heapEntry struct {
	rank   int64
	record *Record
}

// put and take avoid passing entries through heap.Push and heap.Pop, which would allocate for each.
func (s *recordHeap) put(rank int64, r *Record) {
	*s = append(*s, heapEntry{rank, r})
	heap.Fix(s, len(*s)-1)
}

func (s *recordHeap) take() heapEntry {
	first := (*s)[0]
	heap.Pop(s)
	return first
}

func (s *recordHeap) keep(belongs func(heapEntry) bool) {
	*s = slices.DeleteFunc(*s, func(s heapEntry) bool { return !belongs(s) })
	heap.Init(s)
}

func (s *recordHeap) Len() int           { return len(*s) }
func (s *recordHeap) Less(i, j int) bool { return (*s)[i].rank < (*s)[j].rank }
func (s *recordHeap) Swap(i, j int)      { (*s)[i], (*s)[j] = (*s)[j], (*s)[i] }
func (s *recordHeap) Push(x any)         { *s = append(*s, x.(heapEntry)) }

func (s *recordHeap) Pop() any {
	*s = slices.Delete(*s, len(*s)-1, len(*s))
	return nil
}
