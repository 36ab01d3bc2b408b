package coordinator

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/batchcache"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
)

const (
	maxReaders = 32 // the most scans that read at once
	// scanBytes is how much a scan looks through before it reports that it has found nothing.
	scanBytes = 8 << 20
	// reportBytes is how much backlog a scan gathers into one report, since each report waits for a commit.
	reportBytes = 1 << 20
	scanRetry   = time.Second
)

// keySeed seeds the hash of records' keys. It is free to differ between brokers and runs, since no hash is stored. A
// collision only makes two keys wait for one another.
var keySeed = maphash.MakeSeed()

// A scanner carries out the scans that the machine asks for during one leadership.
type scanner struct {
	lead    *leadership
	node    *cluster.Node
	cache   *batchcache.Cache
	readers *semaphore.Weighted // limits how many scans read at once; shared by all leaderships
	logger  *slog.Logger
	tasks   *sync.WaitGroup

	mu      *sync.Mutex // the Coordinator's; it guards running
	running map[consumergroup.ScanID]context.CancelFunc
}

func newScanner(c *Coordinator, lead *leadership) *scanner {
	return &scanner{
		lead: lead, node: c.node, cache: c.cache, readers: c.readers, logger: c.logger, tasks: &c.tasks,
		mu: &c.mu, running: map[consumergroup.ScanID]context.CancelFunc{},
	}
}

// A scan is a consumergroup.Scan under way.
type scan struct {
	consumergroup.Scan
	scanner *scanner
	filter  filter.Any
	items   *itemMaker
}

// begin carries out a Scan. Each partition of a group has one scan at a time, which bounds the goroutines that begin
// starts. The lock is held.
func (sc *scanner) begin(work consumergroup.Scan) {
	ctx, cancel := context.WithCancel(sc.lead.ctx)
	sc.running[work.ID] = cancel
	sc.tasks.Go(func() {
		defer cancel()
		(&scan{Scan: work, scanner: sc}).run(ctx)
		sc.mu.Lock()
		defer sc.mu.Unlock()
		delete(sc.running, work.ID)
	})
}

// cancel stops a scan, unless it has ended. The lock is held.
func (sc *scanner) cancel(id consumergroup.ScanID) {
	if cancel := sc.running[id]; cancel != nil {
		cancel()
	}
}

// run reads the partition and reports the result to the machine. It retries until it succeeds or the scan is cancelled.
func (s *scan) run(ctx context.Context) {
	sc := s.scanner
	for warned := false; ctx.Err() == nil; {
		report, err := s.look(ctx)
		switch {
		case err == nil:
			if sc.lead.run(report) == nil {
				return
			}
		case ctx.Err() == nil && !errors.Is(err, errs.TopicNotFound): // The scans of a deleted topic are about to be cancelled.
			if !warned {
				sc.logger.Warn("a group cannot read a partition; trying again", "error", err)
				warned = true
			}
			_ = sc.lead.run(consumergroup.ScanFailed{ID: s.ID, Cause: err})
		}
		select {
		case <-time.After(scanRetry):
		case <-ctx.Done():
		}
	}
}

func (s *scan) look(ctx context.Context) (report consumergroup.Scanned, err error) {
	s.filter, err = filter.NewAny(s.Filters)
	if err != nil {
		return report, err
	}
	s.items, err = s.scanner.lead.newItemMaker(ctx)
	if err != nil {
		return report, err
	}
	p, err := s.scanner.node.Partition(ctx, s.TopicID, s.Partition)
	if err != nil {
		return report, err
	}
	if !s.Wait {
		if end, _ := s.scanner.node.EndHere(s.TopicID, s.Partition); end <= s.From {
			// This scan does not watch the partition, so ask the leader for its end. Otherwise a broker that has no
			// replica would never hear of new records.
			if _, err := p.Bounds(ctx); err != nil {
				return report, err
			}
		}
		return s.read(ctx, p)
	}
	changed, stop := p.Changes()
	defer stop()
	for {
		report, err = s.read(ctx, p)
		if err != nil || report.Next > s.From {
			return report, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return report, context.Cause(ctx)
		}
	}
}

// read reads the partition until it finds a matching record or reaches the end. After a match it continues up to
// reportBytes. A scan that may wait continues only through the records that this broker knows to exist.
func (s *scan) read(ctx context.Context, p *cluster.Partition) (consumergroup.Scanned, error) {
	sc, report := s.scanner, consumergroup.Scanned{ID: s.ID, Next: s.From}
	if err := sc.readers.Acquire(ctx, 1); err != nil {
		return report, err
	}
	defer sc.readers.Release(1)
	source := batchcache.Source{Term: sc.lead.term.Number, TopicID: s.TopicID, Partition: s.Partition}
	end, _ := sc.node.EndHere(s.TopicID, s.Partition)
	for size := 0; size < scanBytes; {
		found := len(report.Items)
		report.Full = found > 0 && (found == s.Limit || size >= reportBytes)
		if report.Full || found > 0 && s.Wait && report.Next >= end {
			break
		}
		records, err := sc.cache.Read(ctx, p, source, report.Next)
		report.GrownTo = p.GrownTo()
		switch {
		case records.Next > report.Next && !records.Gap:
			size += s.choose(records, &report)
		case report.Next > s.From: // Report the progress so far. The next scan will meet the same gap, error or end.
			return report, nil
		default:
			report.Next, report.Gap = records.Next, records.Gap
			return report, err
		}
	}
	report.More = true
	return report, nil
}

// choose adds the matching records to a report, and returns about how many bytes it examined.
func (s *scan) choose(records batchcache.Records, report *consumergroup.Scanned) (size int) {
	items := records.Items
	if len(items) == 0 { // They were compacted or erased. This much is charged, so that a scan of many holes ends too.
		size = minReadCost
	}
	if s.filter == nil {
		report.Items = slices.Grow(report.Items, min(len(items), s.Limit-len(report.Items)))
	}
	for _, item := range items {
		if len(report.Items) == s.Limit {
			return size
		}
		report.Next, size = item.Offset+1, size+1+len(item.Encoded)
		if s.filter.Matches(item.Encoded) {
			report.Items = append(report.Items, s.items.itemOf(item))
		}
	}
	report.Next = records.Next
	return size
}

func hash(key []byte) uint64 {
	if key == nil {
		return 0
	}
	return maphash.Bytes(keySeed, key) | 1
}
