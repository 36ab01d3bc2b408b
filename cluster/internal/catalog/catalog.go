// Package catalog owns a broker's copy of the cluster's metadata: the topics, the brokers, the feature level, and
// where each log's replicas belong. The catalog is a replicated key-value store that every broker has, with a view in
// memory.
//
// The package reads Pebble and builds changes for the controller to commit. It makes no network call, and imports no
// other part of cluster.
package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/kvstore"
)

// A View is the catalog at one moment. The protobuf messages in its maps are shared and never change.
type View struct {
	Topics     map[string]*stored.Topic     // by id, without deleted topics
	Placements map[string]*stored.Placement // by log, including the key-value stores'
	Brokers    map[uint64]*stored.Broker    // by node id, including removed brokers
	// Serial numbers the controller's decisions. It is at least the serial of every Raft id and placement in the view.
	Serial uint64
	Level  feature.Level
}

// A Catalog is this broker's replica of the catalog, which may be behind the controller's.
type Catalog struct {
	db          pebble.Reader
	raiseFormat func(version int) error
	level       atomic.Uint32 // a copy of view.Level

	mu      sync.RWMutex
	view    View
	byName  map[string]*arusv1.Topic  // by lower-case name, since a file system might ignore case
	deleted map[string]string         // the names of deleted topics, by id
	touched map[string]bool           // logs whose placement or settings have changed
	growths map[string]*stored.Growth // of the topics that have one, by id
	changed chan struct{}
	term    kvstore.Term // zero unless this broker is the controller
}

// Load returns the catalog as Pebble has it. It calls raiseFormat with the cluster's feature level, now and whenever
// the level rises.
func Load(db pebble.Reader, raiseFormat func(version int) error) (*Catalog, error) {
	c := &Catalog{db: db, raiseFormat: raiseFormat, touched: map[string]bool{}, changed: make(chan struct{})}
	return c, c.Reload()
}

// StoreSpec describes the replicated key-value store that holds the catalog.
func (c *Catalog) StoreSpec() kvstore.Spec {
	return kvstore.Spec{Log: stored.CatalogLog, Prefix: prefix, Owners: []kvstore.Owner{(*owner)(c)}}
}

// View returns the current catalog. The caller may change the maps, but not the messages in them.
func (c *Catalog) View() View {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return View{maps.Clone(c.view.Topics), maps.Clone(c.view.Placements), maps.Clone(c.view.Brokers), c.view.Serial, c.view.Level}
}

// Topic returns the topic of this name. If id is not empty, it fails unless the topic has that id.
func (c *Catalog) Topic(name, id string) (*arusv1.Topic, error) {
	topic := c.Folded(name)
	switch {
	case topic == nil || topic.GetName() != name:
		if err := names.CheckTopic(name); err != nil {
			return nil, err
		}
		if topic != nil {
			return nil, errs.TopicNotFound.New("there is no topic %q; did you mean %q?", name, topic.GetName())
		}
		if names.Reserved(name) {
			return nil, errs.TopicNotFound.New("there is no topic %q; a group's own topics are created with its first dead letter and its first redrive", name)
		}
		return nil, errs.TopicNotFound.New("there is no topic %q; check the name, or create it with `arus topic create`", name)
	case id != "" && id != topic.GetId():
		return nil, errs.TopicNotFound.New("topic %q was deleted and made again; start afresh to use the new one", name)
	}
	return topic, nil
}

// Folded returns the topic of this name, ignoring case, or nil.
func (c *Catalog) Folded(name string) *arusv1.Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byName[strings.ToLower(name)]
}

// ByID returns the topic with this id, or nil.
func (c *Catalog) ByID(id string) *arusv1.Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.view.Topics[id].GetTopic()
}

// Erased returns the point of a log's latest erasure that was reported as done, or nil.
func (c *Catalog) Erased(log string) *stored.Point {
	topicID, partition := stored.SplitLog(log)
	c.mu.RLock()
	defer c.mu.RUnlock()
	if erased := c.view.Topics[topicID].GetErased(); int(partition) < len(erased) {
		return erased[partition]
	}
	return nil
}

// ErasureVersion returns a number that changes whenever Erased does for a partition of the topic with this id.
func (c *Catalog) ErasureVersion(id string) (version uint64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, point := range c.view.Topics[id].GetErased() {
		version += point.GetTerm() + point.GetIndex()
	}
	return version
}

// Deleted reports whether the topic with this id was deleted. Remove a topic's data only if this is true, never
// because the topic is missing: the catalog may be behind.
func (c *Catalog) Deleted(id string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.deleted[id] != ""
}

// Topics returns all topics, sorted by name.
func (c *Catalog) Topics() []*arusv1.Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.byName), func(a, b *arusv1.Topic) int {
		return strings.Compare(a.GetName(), b.GetName())
	})
}

// Folder returns the folder of a partition's log, even if its topic was deleted.
func (c *Catalog) Folder(log string) partitions.ID {
	id, partition := stored.SplitLog(log)
	c.mu.RLock()
	defer c.mu.RUnlock()
	return partitions.ID{Topic: cmp.Or(c.view.Topics[id].GetTopic().GetName(), c.deleted[id]), TopicID: id, Partition: partition}
}

// Placement returns the replicas that a log should have, or nil if there is no such log.
func (c *Catalog) Placement(log string) *stored.Placement {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.view.Placements[log]
}

// Broker returns the broker with this node id, or nil.
func (c *Catalog) Broker(node uint64) *stored.Broker {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.view.Brokers[node]
}

// Brokers returns all brokers, including removed brokers, sorted by node id.
func (c *Catalog) Brokers() []*stored.Broker {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.view.Brokers), func(a, b *stored.Broker) int {
		return cmp.Compare(a.GetNodeId(), b.GetNodeId())
	})
}

// Changed returns a channel that the next change closes.
func (c *Catalog) Changed() <-chan struct{} {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.changed
}

// TakeTouched returns the partitions' logs whose placement or settings have changed since the last call.
func (c *Catalog) TakeTouched() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	logs := slices.DeleteFunc(slices.Collect(maps.Keys(c.touched)), stored.IsKVStore)
	c.touched = map[string]bool{}
	return logs
}

// Term returns the broker's term as controller, and whether it has one.
func (c *Catalog) Term() (kvstore.Term, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.term, c.term.Store != nil
}
