package queue

// keyQueues has a window's records by key, so that only one record of a key is granted at a time.
type keyQueues struct {
	heads map[uint64]*Record // the first record of each key queue, by key
	// settledFollowers counts the followers that were settled out of turn, and have yet to be removed.
	settledFollowers int
	// followersAside counts the followers that are set aside, and followerBytes is the size of all followers.
	followersAside int
	followerBytes  int64
}

// joinKeyQueue puts an unread record at the end of its key queue. r is nil if the record is packed.
func (w *Window) joinKeyQueue(item Item, r *Record) {
	head := w.heads[item.Key]
	switch {
	case head == nil:
		if r == nil {
			r = w.unpack(item.Offset, unread)
		}
		if item.Key != 0 && w.queue.ordered {
			w.heads[item.Key] = r
		}
		r.setItem(item)
		return
	case r == nil:
		w.count(unread, -1)
		w.count(blocked, 1)
	default:
		r.behind = true
		r.setItem(item)
	}
	if head.followers == nil {
		head.followers = new(followers)
	}
	if head.state == waiting {
		w.setAside(head.followers)
	}
	w.countFollowers(head.followers, -1)
	head.followers.push(item)
	w.countFollowers(head.followers, 1)
}

// countFollowers adds f to the window's totals if sign is 1, and takes it out of them if sign is -1.
func (w *Window) countFollowers(f *followers, sign int) {
	w.followerBytes += int64(sign * (f.popped + cap(f.encoded)))
	if f.aside {
		w.followersAside += sign * f.count
	}
}

// leaveKeyQueue takes a settled record out of its key queue. If it was the first there, the next record is unblocked.
func (w *Window) leaveKeyQueue(r *Record) {
	if r.behind {
		w.settledFollowers++
		return
	}
	if w.heads[r.key] != r {
		return
	}
	rest := r.followers
	r.followers = nil
	for rest.len() > 0 {
		w.countFollowers(rest, -1)
		item := rest.pop()
		if rest.count > 0 {
			w.countFollowers(rest, 1)
		}
		next := w.Find(item.Offset)
		if next == nil {
			w.settledFollowers--
			continue
		}
		if rest.count > 0 {
			next.followers = rest
		}
		item.Key = r.key
		w.heads[r.key], next.behind = next, false
		next.setItem(item)
		return
	}
	delete(w.heads, r.key)
}

// dropSettledFollowers removes the followers that were settled out of turn.
func (w *Window) dropSettledFollowers() {
	if w.settledFollowers == 0 {
		return
	}
	w.settledFollowers = 0
	for _, head := range w.heads {
		old := head.followers
		if old == nil {
			continue
		}
		w.countFollowers(old, -1)
		head.followers = &followers{aside: old.aside}
		for old.count > 0 {
			item := old.pop()
			if _, found := w.Peek(item.Offset); found {
				head.followers.push(item)
			}
		}
		w.countFollowers(head.followers, 1)
	}
}

// FirstUnread returns the offset of the first unread record, if there is one. The key of an unread record is not known
// until Reread supplies it.
func (w *Window) FirstUnread() (int64, bool) {
	for len(w.unreadWithdrawn) > 0 && (w.unreadWithdrawn[0].record.read || w.unreadWithdrawn[0].record.state == settled) {
		w.unreadWithdrawn.take()
	}
	offset, found := w.firstUnreadUnsettled()
	if len(w.unreadWithdrawn) > 0 && (!found || w.unreadWithdrawn[0].rank < offset) {
		return w.unreadWithdrawn[0].rank, true
	}
	return offset, found
}

func (w *Window) firstUnreadUnsettled() (int64, bool) {
	if w.readUpTo >= w.cursor {
		return 0, false
	}
	offset, found := w.firstFrom(w.readUpTo)
	if !found {
		w.readUpTo = w.cursor
	}
	return offset, found
}

// Reread sets the keys and sizes of the unread records before next, for as long as the window has Room for them. A record
// that is not among the items no longer exists in the log. It is granted all the same, and the member's session finds
// that it is gone.
func (w *Window) Reread(items []Item, next int64, most int) {
	for w.Room(most) > 0 {
		offset, found := w.FirstUnread()
		if !found || offset >= next {
			return
		}
		for len(items) > 0 && items[0].Offset < offset {
			items = items[1:]
		}
		item := Item{Offset: offset}
		if len(items) > 0 && items[0].Offset == offset {
			item = items[0]
		}
		w.readUpTo = max(w.readUpTo, offset+1)
		if r, _ := w.Peek(offset); r == nil || !r.read {
			w.joinKeyQueue(item, r)
		}
	}
}

// forgetKeys makes every record unread, except those that workers hold. These begin the new key queues.
func (w *Window) forgetKeys() {
	if w.closed {
		return
	}
	w.keyQueues = keyQueues{heads: map[uint64]*Record{}}
	w.ready, w.suspects, w.readUpTo, w.slowBefore = nil, nil, 0, 0
	for r := range w.recordsAndWithdrawn() {
		r.behind, r.followers = false, nil
		if r.holder == nil {
			r.read = false
			r.updateState()
		} else if r.read {
			w.joinKeyQueue(Item{Offset: r.offset, Key: r.key, Size: r.size, Lifetime: r.lifetime}, r)
		}
	}
	packed := w.counts[blocked]
	w.count(blocked, -packed)
	w.count(unread, packed)
}
