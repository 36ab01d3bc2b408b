// Package cleaner decides which records compaction and erasure remove, and has a log rewritten without them.
//
// It owns the map of keys and the pace of that work. It calls partitions, and knows nothing of Raft: its caller says what
// has been committed, and when entries may leave the log's tail.
package cleaner

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync/atomic"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

const readBytes = 1 << 20

// A Cleaner rewrites one log at a time. Only Totals may be called concurrently.
type Cleaner struct {
	// MapBytes bounds the map of keys. A log with more new keys than fit takes several passes.
	MapBytes int64

	read, written, compacted, erased atomic.Int64
}

// Totals count what a Cleaner has done.
type Totals struct {
	ReadBytes, WrittenBytes int64
	// CompactedRecords and ErasedRecords are those that were removed.
	CompactedRecords, ErasedRecords int64
}

// Totals returns the work so far.
func (c *Cleaner) Totals() Totals {
	return Totals{c.read.Load(), c.written.Load(), c.compacted.Load(), c.erased.Load()}
}

// A Log is a replica's log.
type Log struct {
	*partitions.Log
	// Name is the same on every replica.
	Name string
	// Allow is partitions.Rewrite.Allow.
	Allow func(ctx context.Context, raftIndex uint64) error
	// Hide takes the records that readers never get out of a run, as partitions.Rewrite.Hide does. Those are the records
	// of aborted transactions, and scheduled records as they were sent.
	Hide func(run []byte) ([]byte, error)
}

// Compact makes one pass over a log that is compacted as far as done, toward wanted. It returns how far the log is then compacted.
//
// The records that readers never get are removed, and replace no others.
//
// A pass drops a tombstone only if an earlier pass has removed the older records of its key. So a crash in the middle of
// one cannot bring a deleted key back.
func (c *Cleaner) Compact(ctx context.Context, log Log, done, wanted *stored.Compaction) (*stored.Compaction, error) {
	after := &stored.Compaction{Below: done.GetBelow(), TombstonesBelow: min(wanted.GetTombstonesBelow(), done.GetBelow())}
	expired := func(item batch.Item, fields *batch.View) bool {
		return item.Offset < after.TombstonesBelow && fields.Key != nil && fields.Value == nil
	}
	var fields batch.View
	if done.GetBelow() >= wanted.GetBelow() {
		return after, c.rewrite(ctx, log, &c.compacted, partitions.Rewrite{
			From: done.GetTombstonesBelow(), Below: after.TombstonesBelow, Merge: true,
			Unwanted: func(item batch.Item) bool {
				fields.Parse(item.Encoded, nil)
				return expired(item, &fields)
			},
		})
	}
	keys := NewKeyMap(wanted.GetBelow()-max(done.GetBelow(), log.Start().Offset), c.MapBytes)
	var err error
	after.Below, err = c.fill(ctx, keys, log, done.GetBelow(), wanted.GetBelow())
	if err != nil {
		return nil, err
	}
	return after, c.rewrite(ctx, log, &c.compacted, partitions.Rewrite{
		Below: after.Below, Merge: true, Hide: log.Hide,
		Unwanted: func(item batch.Item) bool {
			fields.Parse(item.Encoded, nil)
			return fields.Key != nil && keys.Replaced(fields.Key, item.Offset) || expired(item, &fields)
		},
	})
}

// fill adds the keys of the records from one offset up to another. It returns the offset that it got to before the map was full.
func (c *Cleaner) fill(ctx context.Context, keys *KeyMap, log Log, from, below int64) (int64, error) {
	var run, inflated []byte
	pacer := newPacer(log.StoreAppends)
	for from < below {
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		var err error
		// An offset may lie inside a batch, so the read has no limit, and the loop stops at below.
		run, err = log.Read(run[:0], from, log.End().Offset, readBytes)
		switch {
		case errors.Is(err, partitions.ErrTrimmed):
			from = log.Start().Offset
			continue
		case err != nil || len(run) == 0:
			return below, err
		}
		c.account(ctx, pacer, partitions.Work{ReadBytes: int64(len(run))})
		run, err = log.Hide(run)
		if err != nil {
			return 0, err
		}
		for f := range batch.Frames(run) {
			plain, err := f.PlainIn(&inflated)
			if err != nil {
				return 0, err
			}
			for item := range f.Items(plain) {
				if item.Offset >= below {
					return below, nil
				}
				if key := item.Key(); item.Offset >= from && key != nil && !keys.Put(key, item.Offset) {
					return item.Offset, nil
				}
			}
		}
		from = batch.End(run)
	}
	return below, nil
}

// KeyHash returns the hash by which a stored.Erasure names a key in the log of that name.
func KeyHash(log string, key []byte) []byte {
	hash := keyHasher(log)(key)
	return hash[:]
}

// keyHasher returns a function that hashes the keys of one log. It reuses a buffer, so its calls must not overlap.
func keyHasher(log string) func(key []byte) [sha256.Size]byte {
	buf := []byte(log)
	return func(key []byte) [sha256.Size]byte {
		buf = append(buf[:len(log)], key...)
		return sha256.Sum256(buf)
	}
}

// Erase removes the records that erasures name, among those before the offset end.
func (c *Cleaner) Erase(ctx context.Context, log Log, erasures []*stored.Erasure, end int64) error {
	byHash := map[[sha256.Size]byte][]*stored.Erasure{}
	var below int64
	for _, e := range erasures {
		var hash [sha256.Size]byte
		copy(hash[:], e.GetKeyHash())
		byHash[hash] = append(byHash[hash], e)
		below = max(below, e.GetAt().GetOffset())
	}
	hashOf := keyHasher(log.Name)
	return c.rewrite(ctx, log, &c.erased, partitions.Rewrite{
		Below: min(below, end),
		Unwanted: func(item batch.Item) bool {
			key := item.Key()
			if key == nil {
				return false
			}
			for _, e := range byHash[hashOf(key)] {
				if item.Offset < e.GetAt().GetOffset() && (e.GetHeaderName() == "" || item.HasHeader(e.GetHeaderName(), e.GetHeaderValue())) {
					return true
				}
			}
			return false
		},
	})
}

func (c *Cleaner) rewrite(ctx context.Context, log Log, removed *atomic.Int64, r partitions.Rewrite) error {
	pacer := newPacer(log.StoreAppends)
	r.Allow = log.Allow
	r.Progress = func(ctx context.Context, work partitions.Work) {
		removed.Add(work.RemovedRecords)
		c.account(ctx, pacer, work)
	}
	return log.Rewrite(ctx, r)
}

// account counts work, and rests if that is due.
func (c *Cleaner) account(ctx context.Context, pacer *pacer, work partitions.Work) {
	c.read.Add(work.ReadBytes)
	c.written.Add(work.WrittenBytes)
	pacer.pace(ctx)
}
