// Package coordinator runs the consumer groups' state machine on the broker that leads the groups' replicated
// key-value store. It gives the machine a clock, replicates its changes, and carries out its effects: events for
// members, scans, trims, dead letters and redrives. It also implements the calls about groups and dead letters, and
// connects the members on any broker to the coordinator.
//
// It calls consumergroup for every decision, cluster to reach partitions and other brokers, and kvstore to replicate.
// It does not call delivery or the server.
package coordinator

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/batchcache"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/kvstore"
)

const (
	tickInterval        = 50 * time.Millisecond
	maintenanceInterval = time.Second
	// Each sweep scans partitions to move idle groups past the records that their filters exclude. A partition with no
	// replica on this broker is scanned only once in remoteSweeps sweeps, because a scan unquiesces it.
	remoteSweeps = 15
)

var errNoCoordinator = errs.Unavailable.New("the groups have no coordinator just now; try again")

// A Coordinator decides for all groups while this broker leads their key-value store.
type Coordinator struct {
	// KafkaSessionTimeout is that of the members that use KIP-848. It may be changed only before the node is started.
	KafkaSessionTimeout time.Duration
	// QueueBytes is the memory for the records that queues set aside. It must be set before the node is started.
	QueueBytes int64
	// OnFailedRequests, if set, is told of the requests among a group's new dead letters: the last error of each, by its
	// reply address. It must not block, and may be set only before the node is started.
	OnFailedRequests func(group string, errors map[string]string)

	node     *cluster.Node
	logger   *slog.Logger
	cache    *batchcache.Cache
	readers  *semaphore.Weighted // limits how many scans read at once
	logs     logReader
	lag      lagMeter
	seeks    seekPlanner
	bindings bindingResolver
	routes   routes
	overdue  overdueRecords
	tasks    sync.WaitGroup

	joinTransaction TransactionJoiner

	peers cluster.PeerService[groupAPI]
	// leader, admin and kafka all reach the broker that coordinates the groups, which might be this broker.
	leader cluster.Target[groupAPI]
	admin  cluster.Target[Admin]
	kafka  cluster.Target[kafkaAPI]

	mu          sync.Mutex  // serializes the machine's steps, and so orders the entries in the groups' log
	leadership  *leadership // nil unless this broker coordinates
	lastSession consumergroup.Session
}

// New returns a coordinator for a node that has yet to be started.
func New(node *cluster.Node, cache *batchcache.Cache, logger *slog.Logger) *Coordinator {
	c := &Coordinator{node: node, logger: logger, cache: cache, readers: semaphore.NewWeighted(maxReaders)}
	c.logs = logReader{node}
	c.lag = lagMeter{c.logs}
	c.seeks = seekPlanner{node, c.logs}
	c.bindings = bindingResolver{node}
	c.peers = cluster.NewPeerService[groupAPI](node, service{c}, remoteService)
	c.leader = c.peers.OnLeader(stored.GroupsLog)
	c.admin = cluster.NewPeerService[Admin](node, c, newRemoteAdmin).OnLeader(stored.GroupsLog)
	c.kafka = cluster.NewPeerService[kafkaAPI](node, localKafka{c}, newRemoteKafka).OnLeader(stored.GroupsLog)
	c.KafkaSessionTimeout = DefaultKafkaSessionTimeout
	node.AddKVStore(kvstore.Spec{Log: stored.GroupsLog, Prefix: consumergroup.Prefix, Owners: []kvstore.Owner{(*owner)(c)}})
	node.ApproveExpiryWith(c.approveExpiry)
	node.ApproveCompactionWith(c.Compactable)
	return c
}

// Wait returns once the coordinator of a closed node has stopped. The next coordinator finishes any intents that are
// still open.
func (c *Coordinator) Wait() { c.tasks.Wait() }

func (c *Coordinator) current() (*leadership, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leadership == nil {
		return nil, errNoCoordinator
	}
	return c.leadership, nil
}

// endLeadership ends a leadership and its members' sessions, unless it has ended already.
func (c *Coordinator) endLeadership(lead *leadership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLeadershipLocked(lead)
}

func (c *Coordinator) endLeadershipLocked(lead *leadership) {
	if lead == nil || c.leadership != lead {
		return
	}
	c.leadership = nil
	lead.end()
	for _, onEvent := range lead.sessions {
		onEvent(consumergroup.Dismissed{Cause: errNoCoordinator})
	}
}

// owner receives the callbacks of the groups' key-value store.
type owner Coordinator

func (o *owner) Lead(term kvstore.Term) error {
	c := (*Coordinator)(o)
	now := c.node.Clock().Steady() // A jump of the clock must neither end a lease nor prolong a backoff.
	machine, effects, err := consumergroup.Load(c.node.State(), term.Number, c.QueueBytes, now())
	if err != nil {
		return err
	}
	lead := &leadership{
		coordinator: c,
		mu:          &c.mu,
		term:        term,
		machine:     machine,
		now:         now,
		sessions:    map[consumergroup.Session]func(consumergroup.Event){},
		trims:       newTrimmer(c.node, &c.mu),
	}
	lead.scans = newScanner(c, lead)
	lead.intents = newIntentRunner(c, lead)
	lead.kafka = newKafkaServer(lead)
	lead.ctx, lead.end = context.WithCancel(context.Background())
	c.mu.Lock()
	c.leadership = lead
	c.mu.Unlock()
	lead.carryOut(effects)
	c.tasks.Go(func() { lead.tickLoop() })
	c.tasks.Go(func() { lead.trimLoop() })
	c.tasks.Go(func() { lead.followGrowths() })
	return nil
}

func (o *owner) Follow() {
	c := (*Coordinator)(o)
	lead, _ := c.current()
	c.endLeadership(lead)
}
