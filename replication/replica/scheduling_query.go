package replica

import (
	"context"
	"slices"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/schedule"
)

// List returns a page of the scheduled records, as of some moment during the call. Only the leader serves it.
func (s *Scheduling) List(ctx context.Context, query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	if err := s.replica.Confirm(ctx); err != nil {
		return nil, err
	}
	return s.page(query)
}

// Cancel deletes a page of the scheduled records on every replica, and returns it. None of them has been released, and none
// will be. The query's offsets must differ. Only the leader serves it.
func (s *Scheduling) Cancel(ctx context.Context, query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	r := s.replica
	var page *peerpb.SchedulePage
	err := s.inTurn(ctx, func(done func(error)) (err error) {
		term := r.leaderTerm()
		page, err = s.page(query)
		if err != nil {
			return err
		}
		control := new(stored.Control)
		for _, entry := range page.GetEntries() {
			control.CancelledOffsets = append(control.CancelledOffsets, entry.GetOffset())
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		switch {
		case r.leader == nil || r.leader.term != term:
			return r.NotLeader()
		case len(control.CancelledOffsets) == 0: // A stale leader could be wrong that there are none.
			return r.WhenConfirmed(done)
		}
		return r.proposeControl(control, done)
	})
	return page, err
}

// page answers a query from what this replica has applied.
func (s *Scheduling) page(query *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error) {
	r := s.replica
	builder := pageBuilder{query: query, page: new(peerpb.SchedulePage)}
	err := r.WhileIdle(func() error {
		builder.open = r.transactions.open
		builder.page.Total = s.records.Load()
		return r.storageError(builder.fill(s.store))
	})
	return builder.page, err
}

// A pageBuilder makes the answer to one query.
type pageBuilder struct {
	query *peerpb.ScheduleQuery
	open  openTransactions
	page  *peerpb.SchedulePage
	bytes int
}

func (b *pageBuilder) fill(store *schedule.Store) error {
	from := schedule.Position{DueMs: b.query.GetFromDueMs(), Offset: b.query.GetFromOffset()}
	switch {
	case len(b.query.GetOffsets()) > 0:
		return b.addOffsets(store)
	case b.query.Key != nil:
		return store.ScanKey(b.query.Key, from, b.addUntilFull)
	}
	return store.Scan(from, b.addUntilFull)
}

// addOffsets adds the records of the query's offsets. If the page fills, the offsets after its last entry are left.
func (b *pageBuilder) addOffsets(store *schedule.Store) error {
	for _, offset := range b.query.GetOffsets() {
		record, found, err := store.Get(offset)
		if err != nil || found && !b.addUntilFull(record) {
			return err
		}
	}
	return nil
}

// addUntilFull adds a record, unless its transaction is open. If the page is full already, it reports false instead.
func (b *pageBuilder) addUntilFull(record schedule.Record) bool {
	holds := func(o *stored.OpenTransaction) bool {
		return o.GetSlot() == record.Slot && o.GetFirstOffset() <= record.Offset
	}
	if record.Slot != 0 && slices.ContainsFunc(b.open, holds) {
		return true
	}
	if len(b.page.Entries) >= int(b.query.GetMaxRecords()) || b.bytes >= int(b.query.GetMaxBytes()) {
		b.page.More = true
		return false
	}
	entry := &peerpb.ScheduleEntry{DueMs: record.DueMs, Offset: record.Offset, Bytes: int32(len(record.Encoded)), TimeMs: record.TimeMs}
	if b.query.GetWithRecords() {
		entry.Record = record.Encoded
	}
	b.page.Entries = append(b.page.Entries, entry)
	b.bytes += len(record.Encoded)
	return true
}
