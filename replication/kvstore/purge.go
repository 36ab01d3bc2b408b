package kvstore

import (
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peerpb"
)

// A value that was replaced or deleted stays in the store's log, in the journal and in Pebble's files, until each happens to be
// cleaned. A purge has every replica clean them now. The request is a key of the store, so a replica that was down gets it too,
// with the log or with a snapshot.

// purgePause is the wait before a replica checks again whether its followers still need the entries to be deleted.
const purgePause = 10 * time.Millisecond

var errPurgeLater = errors.New("the log's entries are not all applied yet")

// Purge asks every replica to remove the old values of all earlier commits from its files, and returns that request. It calls
// done as Commit does, and does not wait for the work. The cluster must be at feature level 2.
func (t Term) Purge(done func(error)) (*stored.Purge, error) {
	t.committing.Lock()
	request := &stored.Purge{Term: t.Number, Offset: t.nextOffset}
	t.committing.Unlock()
	return request, t.Commit([]*stored.Change{stored.Put(t.purgeKey, request)}, done)
}

// PurgeAsked is signalled when DoPurge may have work to do.
func (s *Store) PurgeAsked() <-chan struct{} { return s.purgeAsked }

func (s *Store) signalPurge() {
	select {
	case s.purgeAsked <- struct{}{}:
	default:
	}
}

// DoPurge carries out the latest purge on this replica, unless that is done already. Calls must not overlap.
func (s *Store) DoPurge(ctx context.Context) error {
	wanted, done := new(stored.Purge), new(stored.Purge)
	_, wantedErr := stored.Get(s.disk.DB, s.purgeKey, wanted)
	_, doneErr := stored.Get(s.disk.DB, s.purgedKey, done)
	if err := errors.Join(wantedErr, doneErr); err != nil {
		return err
	}
	if !proto.Equal(wanted, done) {
		if stored.SnapshotOpen(s.disk.DB) {
			return errs.Unavailable.New("a replica is being copied from this broker, and its snapshot keeps the old values")
		}
		if err := s.purge(ctx, wanted); err != nil {
			return err
		}
	}
	s.purged.Store(wanted)
	return nil
}

func (s *Store) purge(ctx context.Context, request *stored.Purge) error {
	if err := s.trimPast(ctx, request.GetOffset()); err != nil {
		return err
	}
	if err := s.disk.Store.WipeJournal(); err != nil {
		return err
	}
	if err := stored.DropOldValues(ctx, s.disk.DB, s.prefix); err != nil {
		return err
	}
	return stored.Write(s.disk.DB, pebble.NoSync, stored.Put(s.purgedKey, request))
}

// trimPast deletes the log's segments up to the one that has an offset.
func (s *Store) trimPast(ctx context.Context, offset int64) error {
	log := s.storage.Log()
	if log.Start().Offset > offset {
		return nil
	}
	var end partitions.Point
	if err := s.WhileIdle(func() error {
		end = log.End()
		return log.Trim(end.Offset, 0) // This deletes nothing, and seals the active segment.
	}); err != nil {
		return err
	}
	if err := s.Await(ctx, end.Index); err != nil {
		return err
	}
	for s.FollowersNeed(end.Index) {
		if !ctxtime.Sleep(ctx, purgePause) {
			return context.Cause(ctx)
		}
	}
	return s.WhileIdle(func() error {
		checkpoint := s.storage.Checkpoint()
		if err := s.storage.SaveCheckpoint(pebble.Sync, checkpoint); err != nil {
			return err
		}
		if err := log.Trim(end.Offset, checkpoint.GetIndex()); err != nil || log.Start().Offset > offset {
			return err
		}
		return errPurgeLater
	})
}

// Status returns the replica's state.
func (s *Store) Status() *peerpb.ReplicaStatus {
	status := s.Group.Status()
	status.Purged = s.purged.Load()
	return status
}
