// Package coordinator runs the transactions' state machine. It gives the machine a clock, replicates its changes, and writes
// the markers of the transactions that have ended. Its exported calls reach the coordinator from any broker.
//
// The machine's keys are in the consumer groups' replicated key-value store, so one broker coordinates both. The groups take
// part in a transaction as partitions do: each is added to it, and later gets its marker.
//
// It calls transactions for every decision, cluster to reach partitions and other brokers, and the groups' coordinator.
package coordinator

import (
	"context"
	"log/slog"
	"sync"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	groups "github.com/arusmq/arus/consumergroup/coordinator"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/kvstore"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
	"github.com/arusmq/arus/transactions"
)

var errNoCoordinator = errs.Unavailable.New("the transactions have no coordinator just now; try again")

// api has the calls of TransactionService in peer.proto.
type api = peerpbconnect.TransactionServiceClient

// A Coordinator decides for all transactions while this broker leads the groups' key-value store.
type Coordinator struct {
	node   *cluster.Node
	groups *groups.Coordinator
	logger *slog.Logger
	leader cluster.Target[api] // the broker that coordinates, which might be this one
	tasks  sync.WaitGroup

	// mu serializes the machine's steps. The groups' coordinator takes it while it holds its own lock, so that one must
	// never be taken under it.
	mu         sync.Mutex
	leadership *leadership // nil unless this broker coordinates
}

// New returns a coordinator for a node that has yet to be started.
func New(node *cluster.Node, groups *groups.Coordinator, logger *slog.Logger) *Coordinator {
	c := &Coordinator{node: node, groups: groups, logger: logger}
	c.leader = cluster.NewPeerService[api](node, service{c}, peerpbconnect.NewTransactionServiceClient).OnLeader(stored.GroupsLog)
	node.AddKVStore(kvstore.Spec{Log: stored.GroupsLog, Prefix: stored.GroupsPrefix, Owners: []kvstore.Owner{(*owner)(c)}})
	groups.JoinTransactionsWith(c.addGroup)
	return c
}

// RegisterForPeers registers the calls that other brokers make to the coordinator.
func (c *Coordinator) RegisterForPeers(server *connect.Server) {
	peerpbconnect.RegisterTransactionServiceHandler(server, service{c})
}

// Wait returns once the coordinator of a closed node has stopped. The next coordinator writes any markers that are left.
func (c *Coordinator) Wait() { c.tasks.Wait() }

// Open gives a name a new holder. The name must be valid.
func (c *Coordinator) Open(ctx context.Context, req *arusv1.OpenProducerRequest) (*arusv1.OpenProducerResponse, error) {
	return cluster.Mutate(ctx, c.leader, api.Open, req)
}

// AddPartition makes a partition a participant of a transaction. Call it before the transaction's first batch is appended there.
func (c *Coordinator) AddPartition(ctx context.Context, req *peerpb.AddPartitionRequest) (*arusv1.Transaction, error) {
	return cluster.Query(ctx, c.leader, api.AddPartition, req)
}

// End commits or aborts a transaction, and returns how it has ended. That differs from the request if it had ended already.
func (c *Coordinator) End(ctx context.Context, req *peerpb.EndRequest) (*peerpb.EndResponse, error) {
	return cluster.Mutate(ctx, c.leader, api.End, req)
}

// Delete forgets a name.
func (c *Coordinator) Delete(ctx context.Context, req *arusv1.DeleteProducerRequest) (*arusv1.DeleteProducerResponse, error) {
	return cluster.Mutate(ctx, c.leader, api.Delete, req)
}

// ForceAbort aborts a name's open transaction.
func (c *Coordinator) ForceAbort(ctx context.Context, req *arusv1.ForceAbortTransactionRequest) (*arusv1.ForceAbortTransactionResponse, error) {
	return cluster.Mutate(ctx, c.leader, api.ForceAbort, req)
}

// List returns a page of producers.
func (c *Coordinator) List(ctx context.Context, req *arusv1.ListTransactionsRequest) (*arusv1.ListTransactionsResponse, error) {
	return cluster.Query(ctx, c.leader, api.List, req)
}

// Totals returns the counts of the current term, if this broker coordinates.
func (c *Coordinator) Totals() (_ transactions.Totals, coordinates bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leadership == nil {
		return transactions.Totals{}, false
	}
	return c.leadership.machine.Totals(), true
}

// addGroup makes a group a participant of a transaction. It does not wait for that to be durable, because the group's own
// changes follow it in the same log.
func (c *Coordinator) addGroup(t *arusv1.Transaction, group string) error {
	lead, err := c.current()
	if err != nil {
		return err
	}
	return lead.begin(transactions.AddGroup{Transaction: t, Group: group})
}

func (c *Coordinator) current() (*leadership, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leadership == nil {
		return nil, errNoCoordinator
	}
	return c.leadership, nil
}

// owner receives the callbacks of the key-value store.
type owner Coordinator

func (o *owner) Applied([]*stored.Change) error { return nil }
func (o *owner) Restored() error                { return nil }

func (o *owner) Lead(term kvstore.Term) error {
	c := (*Coordinator)(o)
	now := c.node.Clock().Steady() // A jump of the clock must neither abort a transaction nor prolong it.
	machine, endings, err := transactions.Load(c.node.State(), term.Number, now())
	if err != nil {
		return err
	}
	lead := &leadership{coordinator: c, term: term, machine: machine, now: now, finished: map[string]chan struct{}{}}
	lead.ctx, lead.end = context.WithCancel(context.Background())
	c.mu.Lock()
	c.leadership = lead
	c.mu.Unlock()
	lead.beginEndings(endings)
	c.tasks.Go(lead.tickLoop)
	return nil
}

func (o *owner) Follow() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.leadership != nil {
		o.leadership.resign()
	}
}
