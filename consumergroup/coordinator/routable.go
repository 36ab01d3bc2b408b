package coordinator

import (
	"context"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// routes caches which records of each topic match some group's binding. It is cleared whenever any group's bindings
// might have changed. An entry lasts for one lease at most, because this broker might miss a change.
type routes struct {
	watch consumergroup.BindingWatch // used only by the key-value store's calls, so it needs no lock

	mu      sync.Mutex
	byTopic map[string]route // by topic id, for topics that have a binding; forget drops the whole map
}

// A route is a topic's combined binding filter, and when the coordinator was asked for it.
type route struct {
	matcher filter.Any
	asked   time.Time
}

func (r *routes) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byTopic = nil
}

// lookup returns a topic's cached filter, whether that filter is still valid, and a function that caches a newer route.
// That function has no effect if the cache was cleared after the lookup.
func (r *routes) lookup(topicID string) (matcher filter.Any, known bool, remember func(route)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byTopic == nil {
		r.byTopic = map[string]route{}
	}
	byTopic := r.byTopic
	remembered, found := byTopic[topicID]
	known = found && cluster.WithinLease(remembered.asked)
	return remembered.matcher, known, func(newer route) {
		r.mu.Lock()
		defer r.mu.Unlock()
		byTopic[topicID] = newer
	}
}

// Unroutable returns the indexes of a batch's records that match no group's binding. The cache might lack a new
// binding, so a record is reported as unroutable only after asking the coordinator.
func (c *Coordinator) Unroutable(ctx context.Context, topicID string, frame batch.Frame) ([]int32, error) {
	matcher, known, remember := c.routes.lookup(topicID)
	if known {
		if indexes, err := unmatched(frame, matcher); len(indexes) == 0 {
			return nil, err
		}
	}
	asked := time.Now()
	filters, err := c.bindingsOf(ctx, topicID)
	if err != nil {
		return nil, err
	}
	if len(filters) == 0 {
		return unmatched(frame, filter.Any{})
	}
	matcher, err = filter.NewAny(filters)
	if err != nil {
		return nil, err
	}
	remember(route{matcher, asked})
	return unmatched(frame, matcher)
}

func unmatched(frame batch.Frame, matcher filter.Any) (indexes []int32, err error) {
	if matcher == nil {
		return nil, nil
	}
	plain, err := frame.Plain()
	index := int32(0)
	for record := range batch.Records(plain) {
		if !matcher.Matches(record) {
			indexes = append(indexes, index)
		}
		index++
	}
	return indexes, err
}

func (c *Coordinator) bindingsOf(ctx context.Context, topicID string) ([]*arusv1.Filter, error) {
	topic := &arusv1.Topic{Id: topicID}
	reply, err := cluster.Query(ctx, c.leader, groupAPI.Bindings, topic)
	return reply.GetFilters(), err
}

func (s service) Bindings(ctx context.Context, topic *arusv1.Topic) (*peerpb.Filters, error) {
	lead, err := s.coordinator.current()
	if err != nil {
		return nil, err
	}
	if s.coordinator.node.Catalog.ByID(topic.GetId()) == nil { // The topic is deleted, or the catalog here is behind.
		if err := s.coordinator.node.Sync(ctx); err != nil {
			return nil, err
		}
	}
	// Look the bindings up by topic name. They then apply to a recreated topic even before their groups have switched
	// to its new id.
	name := s.coordinator.node.Catalog.ByID(topic.GetId()).GetName()
	reply := new(peerpb.Filters)
	return reply, lead.read(func(m *consumergroup.Machine) error {
		reply.Filters = m.Filters(name)
		return nil
	})
}

// withdrawRoutes makes every other broker clear its cached routes, before the call that removed a binding returns. If
// a broker cannot be reached, it waits until that broker's routes have expired.
func (c *Coordinator) withdrawRoutes(ctx context.Context) {
	changed := time.Now()
	brokers := c.node.Catalog.Brokers()
	_ = cluster.ForEach(ctx, len(brokers), func(ctx context.Context, i int) error {
		node := brokers[i].GetNodeId()
		if node == c.node.ID() {
			return nil
		}
		_, err := cluster.Query(ctx, c.peers.On(node), groupAPI.ForgetBindings, new(peerpb.Empty))
		if err != nil {
			c.node.AwaitLeaseEnd(ctx, node, changed)
		}
		return nil
	})
}

func (s service) ForgetBindings(context.Context, *peerpb.Empty) (*peerpb.Empty, error) {
	s.coordinator.routes.forget()
	return new(peerpb.Empty), nil
}

// Applied only watches for changes of bindings. It need not update a machine: the leader's machine made the changes,
// and a new leader loads them from Pebble.
func (o *owner) Applied(changes []*stored.Change) error {
	if o.routes.watch.Changed(changes) {
		o.routes.forget()
	}
	return nil
}

func (o *owner) Restored() error {
	o.routes.watch = consumergroup.BindingWatch{}
	o.routes.forget()
	return nil
}
