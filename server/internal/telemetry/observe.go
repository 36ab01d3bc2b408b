package telemetry

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/vfs"
	transactions "github.com/arusmq/arus/transactions/coordinator"
)

const (
	// A survey reads the metrics that are costly to collect. stepTimeout bounds each of its two steps: asking the
	// brokers, and reading the logs.
	stepTimeout = 1500 * time.Millisecond
	// A survey is cached for cacheFactor times as long as it took, between minCacheTime and maxCacheTime. So surveys
	// take a small share of a broker's time, however often it is scraped.
	cacheFactor                = 50
	minCacheTime, maxCacheTime = 250 * time.Millisecond, 10 * time.Second
)

// A Broker is the parts that a collection reads.
type Broker struct {
	Node           *cluster.Node
	Lags           *coordinator.LagReader
	Transactions   *transactions.Coordinator
	Connections    func() int64
	MaxConnections int64
	// WaitingRequests counts the callers that wait for a reply.
	WaitingRequests func() int
}

// An observer reads a broker's figures.
type observer struct {
	Broker
	detail *detail

	mu       sync.Mutex // makes concurrent collections share one survey
	surveyed *figures
	expires  time.Time
}

// local returns the figures that are cheap to read.
func (o *observer) local() *figures {
	f := newFigures()
	o.detail.report(f, func(topic string) bool { return o.Node.Catalog.Folded(topic).GetName() == topic })
	f.set(connections, o.Connections())
	f.set(connectionLimit, o.MaxConnections)
	f.set(waitingRequests, int64(o.WaitingRequests()))
	if o.Node.CatalogStale() {
		f.set(catalogStale, 1)
	} else {
		f.set(catalogStale, 0)
	}
	cleaned := o.Node.CleaningTotals()
	f.set(cleaningRead, cleaned.ReadBytes)
	f.set(cleaningWritten, cleaned.WrittenBytes)
	f.set(compactedRecords, cleaned.CompactedRecords)
	f.set(erasedRecords, cleaned.ErasedRecords)
	f.set(releasedRecords, o.Node.ReleasedRecords())
	if totals, coordinates := o.Transactions.Totals(); coordinates {
		f.set(producerNames, totals.Producers)
		f.set(openTransactions, totals.Open)
		f.add(endedTransactions, subject{}, "committed", float64(totals.Committed))
		f.add(endedTransactions, subject{}, "aborted", float64(totals.Aborted-totals.TimedOut))
		f.add(endedTransactions, subject{}, "timed_out", float64(totals.TimedOut))
	}
	if free, reserve, err := o.Node.Space(); err == nil {
		f.set(diskFree, free)
		f.set(diskReserve, reserve)
	}
	return f
}

// recentSurvey returns the cached result of survey, or runs a new survey if the cache has expired. The caller must not
// change the result.
func (o *observer) recentSurvey(ctx context.Context) *figures {
	o.mu.Lock()
	defer o.mu.Unlock()
	began := time.Now()
	if began.After(o.expires) {
		o.surveyed = o.survey(ctx)
		if ctx.Err() == nil { // A cancelled survey is not cached.
			o.expires = time.Now().Add(min(max(cacheFactor*time.Since(began), minCacheTime), maxCacheTime))
		}
	}
	return o.surveyed
}

// survey returns the figures whose cost grows with the number of files, partitions and groups.
func (o *observer) survey(ctx context.Context) *figures {
	f := newFigures()
	if files, err := os.ReadDir("/dev/fd"); err == nil { // Windows has none.
		f.set(openFiles, int64(len(files)))
	}
	if limit := vfs.OS.OpenFilesLimit(); limit > 0 {
		f.set(openFileLimit, int64(limit))
	}
	topics := o.Node.Catalog.Topics()
	asking, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	census := o.Node.Census(asking)
	f.addCluster(census.Cluster())

	reading, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	groups, coordinates := o.Lags.Read(reading, census)
	// Only the coordinator reports on topics and groups, so that sums over brokers count each once.
	if !coordinates {
		f.set(coordinating, 0)
		return f
	}
	f.set(coordinating, 1)
	if o.Node.CatalogStale() { // With a stale catalog, the totals could leave out topics and partitions.
		return f
	}
	holds := o.Lags.Holds(census, topics)
	for _, topic := range topics {
		f.addHolds(topic, holds[topic.GetName()])
		totals, of := census.Totals(topic), subject{topic: topic.GetName()}
		f.add(topicSize, of, "", float64(totals.GetBytes()))
		f.add(topicRecords, of, "", float64(totals.GetRecords()))
		if topic.GetConfig().GetCompact() {
			f.add(uncompacted, of, "", float64(totals.GetUncompactedBytes()))
		}
		if totals.GetScheduled() > 0 {
			f.add(scheduled, of, "", float64(totals.GetScheduled()))
		}
		if due := totals.GetNextDueTime(); due != nil {
			f.add(overdue, of, "", max(0, o.Node.Now().Sub(due.AsTime()).Seconds()))
		}
		if since := census.HeldBackSince(topic); !since.IsZero() {
			f.add(heldBackAge, of, "", max(0, time.Since(since).Seconds()))
		}
	}
	for _, g := range groups {
		f.addGroup(g)
	}
	return f
}

func (f *figures) addCluster(c *arusv1.DescribeClusterResponse) {
	inState := map[arusv1.BrokerState]float64{}
	for _, b := range c.GetBrokers() {
		inState[b.GetState()]++
		if b.GetNodeId() == c.GetNodeId() {
			f.set(diskUsed, b.GetBytes())
			f.set(replicas, int64(b.GetReplicas()))
			f.set(leaders, int64(b.GetLeaders()))
		}
	}
	for state, name := range arusv1.BrokerState_name {
		if state != 0 {
			f.add(brokers, subject{}, strings.ToLower(strings.TrimPrefix(name, "BROKER_STATE_")), inState[arusv1.BrokerState(state)])
		}
	}
	f.add(partitions, subject{}, "healthy", float64(c.GetPartitions()-c.GetUnderReplicated()-c.GetOffline()))
	f.add(partitions, subject{}, "under_replicated", float64(c.GetUnderReplicated()))
	f.add(partitions, subject{}, "offline", float64(c.GetOffline()))
}

func (f *figures) addHolds(topic *arusv1.Topic, holds []*arusv1.TopicHold) {
	state := "expired"
	if topic.GetConfig().GetRetention().GetUntilAcked() {
		state = "unacked"
	}
	for _, hold := range holds {
		f.add(heldRecords, subject{topic: topic.GetName(), group: hold.GetGroup()}, state, float64(hold.GetRecords()))
	}
}

func (f *figures) addGroup(g coordinator.Progress) {
	group, connected := subject{group: g.Group.GetName()}, 0.0
	for _, m := range g.Members {
		if m.GetConnected() {
			connected++
		}
	}
	f.add(members, group, "", connected)
	f.add(retries, group, "", float64(g.Retries))
	f.add(givenUp, group, "", float64(g.GivenUp))
	f.add(expired, group, "", float64(g.Expired))
	f.add(losses, group, "", float64(g.Losses))
	f.add(deadLetters, group, "", float64(g.DeadLetterCount))
	for _, b := range g.Group.GetBindings() {
		if b.GetTopicMissing() {
			f.add(missingTopic, subject{group: group.group, topic: b.GetTopic()}, "", 1)
		}
		if b.GetPriority() != 0 {
			f.add(priority, subject{group: group.group, topic: b.GetTopic()}, "", float64(b.GetPriority()))
		}
	}
	for _, p := range g.Partitions {
		pair := subject{group: group.group, topic: p.Topic}
		f.add(lagRecords, pair, "", float64(p.Lag))
		f.add(lagTime, pair, "", p.LagTime.AsDuration().Seconds())
		if p.WaitsAtCut() {
			f.add(waitingAtCut, pair, "", 1)
		}
		if b := p.Backlog; b != nil {
			f.add(queueDepth, group, "ready", float64(b.GetReady()))
			f.add(queueDepth, group, "in_flight", float64(b.GetInFlight()))
			f.add(queueDepth, group, "waiting", float64(b.GetWaiting()))
			f.add(queueDepth, group, "blocked", float64(b.GetBlocked()))
		}
	}
}
