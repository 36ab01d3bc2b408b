package replicamanager

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/replica"
	"github.com/arusmq/arus/replication/schedule"
)

const (
	// releaseBytes bounds the batches of due records that a broker is reading or has yet to commit.
	releaseBytes = 16 * schedule.BatchBytes
	// releasePause is the least time between two attempts in a partition that is not behind, so that records share a batch.
	releasePause = 10 * time.Millisecond
	// releaseRetryPause is the wait after a failure, while a due record is held, or while the time is unknown.
	releaseRetryPause = 100 * time.Millisecond
	// maxReleaseWait is the longest wait for a due time, since the clock may be set meanwhile.
	maxReleaseWait = time.Second
)

// A releaser appends scheduled records when they are due. It has a goroutine for each partition that this broker leads and that
// has such records. Until one is due, that goroutine leaves the partition's Raft group quiesced.
type releaser struct {
	clock    schedule.Clock
	logger   *slog.Logger
	memory   *semaphore.Weighted
	released atomic.Int64

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	woken map[*replica.Scheduling]chan struct{} // of the partitions that have a goroutine
}

func newReleaser(clock schedule.Clock, logger *slog.Logger) *releaser {
	r := &releaser{clock: clock, logger: logger, memory: semaphore.NewWeighted(releaseBytes), woken: map[*replica.Scheduling]chan struct{}{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// wake has a partition's records looked at. It does not block.
func (r *releaser) wake(partition *replica.Scheduling) {
	r.mu.Lock()
	defer r.mu.Unlock()
	woken := r.woken[partition]
	switch {
	case r.ctx.Err() != nil:
	case woken == nil:
		woken = make(chan struct{}, 1)
		r.woken[partition] = woken
		r.running.Go(func() { r.run(partition, woken) })
	case len(woken) == 0:
		woken <- struct{}{}
	}
}

// run releases a partition's records until it has none, or this broker no longer leads it.
func (r *releaser) run(partition *replica.Scheduling, woken chan struct{}) {
	failing := false
	for r.ctx.Err() == nil {
		release, err := r.release(partition)
		if errors.Is(err, errs.StorageFailed) && !failing {
			r.logger.Error("scheduled records could not be appended; trying again", "error", err)
		}
		failing = err != nil
		now := r.clock(0)
		switch {
		case err != nil:
			ctxtime.Sleep(r.ctx, releaseRetryPause)
		case release.NextMs == 0:
			ctxtime.Sleep(r.ctx, releasePause)
			if r.retire(partition) {
				return
			}
		case release.Full:
		case release.Held, now.IsZero():
			r.wait(woken, releaseRetryPause)
		default:
			r.wait(woken, min(time.UnixMilli(release.NextMs+1).Sub(now), maxReleaseWait))
		}
	}
}

// release appends one batch, within the broker's bound on their memory.
func (r *releaser) release(partition *replica.Scheduling) (replica.Release, error) {
	held := int64(schedule.BatchBytes)
	if err := r.memory.Acquire(r.ctx, held); err != nil {
		return replica.Release{}, err
	}
	defer func() { r.memory.Release(held) }()
	release, err := partition.Release(r.ctx, r.clock, func(bytes int) {
		unused := max(0, held-int64(bytes))
		r.memory.Release(unused)
		held -= unused
	})
	if err == nil {
		r.released.Add(int64(release.Records))
	}
	return release, err
}

// wait returns after a duration, or once the partition is woken. It takes at least releasePause.
func (r *releaser) wait(woken <-chan struct{}, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	ctxtime.Sleep(r.ctx, releasePause)
	select {
	case <-timer.C:
	case <-woken:
	case <-r.ctx.Done():
	}
}

// retire forgets a partition's goroutine and reports true, unless the partition has been woken.
func (r *releaser) retire(partition *replica.Scheduling) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.woken[partition]:
		return false
	default:
		delete(r.woken, partition)
		return true
	}
}

func (r *releaser) close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.running.Wait()
}

// Released returns how many scheduled records this broker has appended since it started.
func (m *Manager) Released() int64 { return m.releaser.released.Load() }
