package catalog

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/kvstore"
)

// The first two parts of the catalog's keys.
const (
	prefix        = "catalog"
	kindBroker    = "broker"
	kindLevel     = "level"
	kindPlacement = "placement"
	kindTopic     = "topic"
)

// PutBroker returns the change that stores a broker.
func PutBroker(b *stored.Broker) *stored.Change {
	return stored.Put(stored.Key(prefix, kindBroker, strconv.FormatUint(b.GetNodeId(), 10)), b)
}

// PutTopic returns the change that stores a topic.
func PutTopic(t *stored.Topic) *stored.Change {
	return stored.Put(stored.Key(prefix, kindTopic, t.GetTopic().GetId()), t)
}

// PutPlacement returns the change that stores a log's placement, or removes it if p is nil.
func PutPlacement(log string, p *stored.Placement) *stored.Change {
	key := stored.Key(prefix, kindPlacement, log)
	if p == nil {
		return stored.Delete(key)
	}
	return stored.Put(key, p)
}

// FoundingEntries returns the catalog that a cluster begins with. Each founder writes it for itself.
func FoundingEntries(founders []*stored.Broker) (changes []*stored.Change) {
	placement := new(stored.Placement)
	level := feature.Latest
	for _, b := range founders {
		level = min(level, feature.FromField(b.GetFoundingLevel()))
		changes = append(changes, PutBroker(b))
		placement.Replicas, placement.Version = append(placement.Replicas, b.GetRaftId()), stored.SerialOf(b.GetRaftId())
	}
	if level > feature.Release1 {
		// All founders must write the same entries, and a founder that runs release 1 writes no level.
		changes = append(changes, PutLevel(level))
	}
	return append(changes, PutPlacement(stored.CatalogLog, placement), PutPlacement(stored.GroupsLog, placement))
}

// Reload rebuilds the view from Pebble.
func (c *Catalog) Reload() error {
	entries, err := stored.Dump(c.db, stored.Key(prefix))
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for log := range c.view.Placements {
		c.touched[log] = true
	}
	c.view = View{Topics: map[string]*stored.Topic{}, Placements: map[string]*stored.Placement{}, Brokers: map[uint64]*stored.Broker{}}
	c.view.Level = c.Level()
	c.byName, c.deleted = map[string]*arusv1.Topic{}, map[string]string{}
	c.growths = map[string]*stored.Growth{}
	return c.apply(entries)
}

// apply updates the view with committed changes. The caller holds the lock.
func (c *Catalog) apply(changes []*stored.Change) error {
	for _, change := range changes {
		var err error
		switch kind, name, _ := strings.Cut(strings.TrimPrefix(string(change.GetKey()), prefix+"/"), "/"); kind {
		case kindBroker:
			err = c.applyBroker(change.GetValue())
		case kindLevel:
			err = c.applyLevel(change.GetValue())
		case kindPlacement:
			err = c.applyPlacement(name, change.GetValue())
		case kindTopic:
			err = c.applyTopic(change.GetValue())
		}
		if err != nil {
			return fmt.Errorf("reading %s from the broker's state: %w", change.GetKey(), err)
		}
	}
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}

func (c *Catalog) applyBroker(value []byte) error {
	b := new(stored.Broker)
	err := proto.Unmarshal(value, b)
	c.view.Brokers[b.GetNodeId()], c.view.Serial = b, max(c.view.Serial, stored.SerialOf(b.GetRaftId()))
	return err
}

func (c *Catalog) applyPlacement(log string, value []byte) error {
	c.touched[log] = true
	if value == nil {
		delete(c.view.Placements, log)
		return nil
	}
	p := new(stored.Placement)
	err := proto.Unmarshal(value, p)
	c.view.Placements[log], c.view.Serial = p, max(c.view.Serial, p.GetVersion())
	return err
}

func (c *Catalog) applyTopic(value []byte) error {
	entry := new(stored.Topic)
	if err := proto.Unmarshal(value, entry); err != nil {
		return err
	}
	topic := entry.GetTopic()
	id, name := topic.GetId(), strings.ToLower(topic.GetName())
	if c.view.Topics[id] != nil {
		delete(c.view.Topics, id)
		delete(c.byName, name)
		delete(c.growths, id)
	}
	if entry.GetDeleted() {
		c.deleted[id] = topic.GetName()
		return nil
	}
	c.view.Topics[id], c.byName[name] = entry, topic
	if entry.GetGrowth() != nil {
		c.growths[id] = entry.GetGrowth()
	}
	for i := range topic.GetConfig().GetPartitions() {
		c.touched[stored.Log(id, i)] = true
	}
	return nil
}

// owner receives the callbacks of the catalog's key-value store.
type owner Catalog

func (o *owner) Applied(changes []*stored.Change) error {
	if len(changes) == 0 {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return (*Catalog)(o).apply(changes)
}

func (o *owner) Restored() error { return (*Catalog)(o).Reload() }

func (o *owner) Lead(term kvstore.Term) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.term = term
	return nil
}

// Follow clears the term. There is nothing else to undo, because the view holds only committed changes.
func (o *owner) Follow() { _ = o.Lead(kvstore.Term{}) }
