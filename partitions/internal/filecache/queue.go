package filecache

// A queue holds idle files in the order of their last use. The links are in the
// files, because container/list would allocate for every read and write.
type queue struct{ oldest, newest *File }

// A place is where a file stands in a queue. It is zero if the file is in none.
type place struct {
	queue        *queue
	older, newer *File
}

func (q *queue) push(f *File) {
	f.place = place{queue: q, older: q.newest}
	if q.newest == nil {
		q.oldest = f
	} else {
		q.newest.place.newer = f
	}
	q.newest = f
}

func (f *File) leaveQueue() {
	p := f.place
	if p.queue == nil {
		return
	}
	if p.older == nil {
		p.queue.oldest = p.newer
	} else {
		p.older.place.newer = p.newer
	}
	if p.newer == nil {
		p.queue.newest = p.older
	} else {
		p.newer.place.older = p.older
	}
	f.place = place{}
}
