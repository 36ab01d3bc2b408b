package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/cleaner"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

// maxCleaningPause is the longest wait between two surveys of replicas that are compacting or erasing.
const maxCleaningPause = time.Second

// CleaningTotals count the compaction and erasure that a broker has done.
type CleaningTotals = cleaner.Totals

// A cleaningService has partitions compacted or keys erased, and waits for the replicas to do that.
type cleaningService struct {
	partitions  *partitionService
	surveyor    *surveyor
	catalog     *catalog.Catalog
	catalogSync *catalogSync
	replicas    *replicamanager.Manager
	state       func(node uint64) peer.State
	previewing  chan struct{} // holds a token during a preview
}

// CleaningTotals returns the work that this broker has done since it started.
func (c *cleaningService) CleaningTotals() CleaningTotals { return c.replicas.CleaningTotals() }

// MayHaveHoles reports whether compaction, erasure or transactions may have left some of a topic's offsets with no record.
func (c *cleaningService) MayHaveHoles(topicID string) bool {
	return c.catalog.ByID(topicID).GetMayHaveHoles()
}

// Compact compacts each partition of a topic up to its log's offset in below, or as far as its records are old enough. It
// returns once every replica on a live broker has done that, with the offset that each partition has reached.
func (c *cleaningService) Compact(ctx context.Context, topic *arusv1.Topic, below map[string]int64) ([]int64, error) {
	reached := make([]int64, topic.GetConfig().GetPartitions())
	err := ForEach(ctx, len(reached), func(ctx context.Context, i int) error {
		p, err := c.partitions.Partition(ctx, topic.GetId(), int32(i))
		if err == nil {
			reached[i], err = p.Compact(ctx, below[stored.Log(topic.GetId(), int32(i))])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	outcome, err := c.await(ctx, logsOf([]*arusv1.Topic{topic}), func(r *peerpb.ReplicaStatus) bool {
		_, i := stored.SplitLog(r.GetLog())
		return r.GetCompactedOffset() >= reached[i]
	})
	return reached, cmp.Or(err, outcome.failure)
}

// An Erasure names the records of one key in some topics.
type Erasure struct {
	Topics []*arusv1.Topic
	Key    []byte
	// If HeaderName is set, a record must also have a header of that name and HeaderValue.
	HeaderName, HeaderValue string
}

// Erased is the result of an Erasure.
type Erased struct {
	// Ends has the offset before which the records were erased, by log.
	Ends map[string]int64
	// Down has the node ids of the brokers that have a replica and are down, in order.
	Down []uint64
}

// Erase removes the records that its topics have now. It returns once no replica on a live broker has them, and no broker will serve them.
func (c *cleaningService) Erase(ctx context.Context, e Erasure) (Erased, error) {
	points, err := c.beginErasure(ctx, e)
	if err != nil {
		return Erased{}, err
	}
	outcome, err := c.await(ctx, logsOf(e.Topics), func(r *peerpb.ReplicaStatus) bool { return r.GetErased().Reaches(points[r.GetLog()]) })
	if err != nil {
		return Erased{}, err
	}
	erased := Erased{Ends: map[string]int64{}, Down: slices.Sorted(maps.Keys(outcome.down))}
	// The catalog keeps a replica from serving the records until it has erased them. A log whose replicas have failed to is
	// left out, and the call fails. Otherwise a full disk would stop the very consumers whose acks can free it.
	maps.DeleteFunc(points, func(log string, _ *stored.Point) bool { return outcome.failedIn[log] && !outcome.doneSomewhere[log] })
	for log, point := range points {
		erased.Ends[log] = point.GetOffset()
	}
	_, err = c.catalogSync.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_Erased{Erased: &peerpb.Erased{Points: points}}})
	return erased, cmp.Or(outcome.failure, err)
}

// AwaitPurge returns once every live broker has done a purge of a key-value store. It also returns the brokers that are down.
func (c *cleaningService) AwaitPurge(ctx context.Context, log string, request *stored.Purge) (down []uint64, err error) {
	outcome, err := c.await(ctx, []string{log}, func(r *peerpb.ReplicaStatus) bool { return r.GetPurged().Reaches(request) })
	return slices.Sorted(maps.Keys(outcome.down)), cmp.Or(err, outcome.failure)
}

// beginErasure commits the erasure in each partition, and returns the points after those entries, by log.
func (c *cleaningService) beginErasure(ctx context.Context, e Erasure) (map[string]*stored.Point, error) {
	logs := logsOf(e.Topics)
	points := map[string]*stored.Point{}
	var mu sync.Mutex
	return points, ForEach(ctx, len(logs), func(ctx context.Context, i int) error {
		topicID, index := stored.SplitLog(logs[i])
		p, err := c.partitions.Partition(ctx, topicID, index)
		if err != nil {
			return err
		}
		point, err := p.Erase(ctx, &stored.Erasure{KeyHash: cleaner.KeyHash(logs[i], e.Key), HeaderName: e.HeaderName, HeaderValue: e.HeaderValue})
		mu.Lock()
		defer mu.Unlock()
		points[logs[i]] = point
		return err
	})
}

func logsOf(topics []*arusv1.Topic) (logs []string) {
	for _, topic := range topics {
		for i := range topic.GetConfig().GetPartitions() {
			logs = append(logs, stored.Log(topic.GetId(), i))
		}
	}
	return logs
}

// A cleaningOutcome is how far some logs' replicas have got with a compaction or an erasure.
type cleaningOutcome struct {
	working       bool            // some replica has yet to finish, and may
	failure       error           // why some replica cannot finish
	failedIn      map[string]bool // by log
	doneSomewhere map[string]bool // by log
	down          map[uint64]bool // by node id
}

// await surveys the logs' replicas until each of those on a live broker is done or has failed.
func (c *cleaningService) await(ctx context.Context, logs []string, done func(*peerpb.ReplicaStatus) bool) (cleaningOutcome, error) {
	req := &peerpb.SurveyRequest{WithStores: true}
	for _, log := range logs {
		if topicID, partition := stored.SplitLog(log); partition == 0 && !stored.IsKVStore(log) {
			req.TopicIds = append(req.TopicIds, topicID)
		}
	}
	for pause := 5 * time.Millisecond; ; pause = min(pause+pause/4, maxCleaningPause) {
		s := c.surveyor.ask(ctx, req)
		outcome := cleaningOutcome{failedIn: map[string]bool{}, doneSomewhere: map[string]bool{}, down: map[uint64]bool{}}
		for _, log := range logs {
			c.addProgress(&outcome, s, log, done)
		}
		if !outcome.working || !ctxtime.Sleep(ctx, pause) {
			return outcome, context.Cause(ctx)
		}
	}
}

func (c *cleaningService) addProgress(outcome *cleaningOutcome, s *survey, log string, done func(*peerpb.ReplicaStatus) bool) {
	for _, node := range stored.NodesOf(c.catalog.Placement(log).All()) {
		switch {
		case s.answered(node):
		case c.state(node).Live:
			outcome.working = true
		default:
			outcome.down[node] = true
		}
	}
	for _, r := range s.replicas[log] {
		node := stored.NodeOf(r.GetId())
		cause := errs.FromProto(cmp.Or(r.GetError(), r.GetCleaningError()))
		switch {
		case r.GetError() == nil && done(r):
			outcome.doneSomewhere[log] = true
		case cause != nil:
			outcome.failure = errs.From(cause).Reason.New("broker %d cannot finish: %v", node, cause)
			outcome.failedIn[log] = true
		case c.state(node).Full && r.GetLastIndex() < s.leader(log).GetLastIndex():
			// It may take no entry until it has room. The caller is told only after the other replicas have finished.
			outcome.failure = errs.DiskFull.New("broker %d is nearly out of disk and behind, and finishes once it has room", node)
		default:
			outcome.working = true
		}
	}
}
