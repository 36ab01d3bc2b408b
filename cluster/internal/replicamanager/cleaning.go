package replicamanager

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/replication/cleaner"
	"github.com/arusmq/arus/replication/replica"
)

const (
	// cleanLaterPause and cleanFailedPause are the waits before a replica's cleaning is tried again.
	cleanLaterPause  = 100 * time.Millisecond
	cleanFailedPause = 5 * time.Second
)

// A cleaningQueue has the logs whose replicas may have compaction or erasure to do. It is safe for concurrent use.
type cleaningQueue struct {
	mu    sync.Mutex
	logs  map[string]time.Time // when to look at each
	added chan struct{}
}

func newCleaningQueue() *cleaningQueue {
	return &cleaningQueue{logs: map[string]time.Time{}, added: make(chan struct{}, 1)}
}

// add has a log looked at after a pause, or sooner if that was asked for already.
func (q *cleaningQueue) add(log string, pause time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := time.Now().Add(pause)
	if earlier, queued := q.logs[log]; !queued || at.Before(earlier) {
		q.logs[log] = at
	}
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// take removes and returns the logs that are due. It also reports whether others are left.
func (q *cleaningQueue) take() (due []string, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(q.logs, func(log string, at time.Time) bool {
		if !at.After(now) {
			due = append(due, log)
		}
		return !at.After(now)
	})
	return due, len(q.logs) > 0
}

// await returns the next logs that are due, or none once ctx has ended.
func (q *cleaningQueue) await(ctx context.Context) []string {
	for ctx.Err() == nil {
		due, more := q.take()
		switch {
		case len(due) > 0:
			return due
		case more:
			ctxtime.Sleep(ctx, cleanLaterPause)
		default:
			select {
			case <-q.added:
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// Clean does the replicas' compaction and erasure, one replica at a time, until ctx ends. Logs take turns, a pass each. Erasures
// go first, so one waits for a single pass at most.
func (m *Manager) Clean(ctx context.Context) {
	var turns []string // the logs that wait to be compacted
	for ctx.Err() == nil {
		due, _ := m.toClean.take()
		if len(due)+len(turns) == 0 {
			due = m.toClean.await(ctx)
		}
		erasures, compactions := m.collectWork(due)
		m.erase(ctx, erasures)
		for _, job := range compactions {
			if !slices.Contains(turns, job.log) {
				turns = append(turns, job.log)
			}
		}
		if len(turns) == 0 {
			continue
		}
		erasures, compactions = m.collectWork(turns[:1]) // Its work may have grown while it waited.
		turns = turns[1:]
		m.erase(ctx, erasures)
		for _, job := range compactions {
			m.clean(ctx, job)
		}
	}
}

// A cleaningJob is one replica's work.
type cleaningJob struct {
	log  string
	work *replica.Work
}

func (m *Manager) collectWork(logs []string) (erasures, compactions []cleaningJob) {
	for _, log := range logs {
		local := m.lookup(log)
		if local == nil || local.Replica == nil {
			continue
		}
		switch work, err := local.Work(); {
		case err != nil:
			m.toClean.add(log, cleanLaterPause)
		case work == nil:
		case work.Erases():
			erasures = append(erasures, cleaningJob{log, work})
		default:
			compactions = append(compactions, cleaningJob{log, work})
		}
	}
	return erasures, compactions
}

// erase does some erasures. Their records were all written before the call, so one wipe of the journal is enough.
func (m *Manager) erase(ctx context.Context, jobs []cleaningJob) {
	if len(jobs) == 0 {
		return
	}
	wipeErr := m.Disk.Store.WipeJournal()
	for _, job := range jobs {
		if wipeErr != nil {
			m.noteCleaned(job.log, job.work.Fail(wipeErr))
		} else {
			m.clean(ctx, job)
		}
	}
}

func (m *Manager) clean(ctx context.Context, job cleaningJob) {
	m.noteCleaned(job.log, job.work.Do(ctx, m.cleaner))
}

// noteCleaned queues a log again, since it may have more work.
func (m *Manager) noteCleaned(log string, err error) {
	switch {
	case err == nil:
		m.toClean.add(log, 0)
		m.Changed(log) // A replica that has erased records may now serve its readers.
	case errors.Is(err, replica.ErrCleanLater):
		m.toClean.add(log, cleanLaterPause)
	default:
		m.Logger.Warn("a replica could not be compacted or have records erased; trying again", "error", err)
		m.toClean.add(log, cleanFailedPause)
	}
}

// CleaningTotals returns the work that Clean has done.
func (m *Manager) CleaningTotals() cleaner.Totals { return m.cleaner.Totals() }

// Compacted returns the open replicas of compacted topics, by log. It returns none while the catalog may be behind.
func (m *Manager) Compacted() map[string]*replica.Replica {
	compacted := map[string]*replica.Replica{}
	if !m.CatalogCurrent() {
		return compacted
	}
	for _, topic := range m.Catalog.Topics() {
		if !topic.GetConfig().GetCompact() {
			continue
		}
		for _, local := range m.ofTopic(topic.GetId()) {
			if local.Replica != nil {
				compacted[local.log] = local.Replica
			}
		}
	}
	return compacted
}
