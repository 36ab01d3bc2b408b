package filecache

// A queue holds idle files in the order of their last use. The links are in the
// files, because container/list would allocate for every read and write.
type queue struct{ oldest, newest *File }

// A queueLink is a file's position in a queue. It is zero if the file is in none.
type queueLink struct {
	queue        *queue
	older, newer *File
}

func (q *queue) push(f *File) {
	f.link = queueLink{queue: q, older: q.newest}
	if q.newest == nil {
		q.oldest = f
	} else {
		q.newest.link.newer = f
	}
	q.newest = f
}

func (f *File) leaveQueue() {
	p := f.link
	if p.queue == nil {
		return
	}
	if p.older == nil {
		p.queue.oldest = p.newer
	} else {
		p.older.link.newer = p.newer
	}
	if p.newer == nil {
		p.queue.newest = p.older
	} else {
		p.newer.link.older = p.older
	}
	f.link = queueLink{}
}
