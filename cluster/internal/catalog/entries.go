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

// Charter returns the catalog that a cluster begins with. Each founder writes it for itself.
func Charter(founders []*stored.Broker) (changes []*stored.Change) {
	ledgers := new(stored.Placement)
	level := feature.Latest
	for _, b := range founders {
		level = min(level, feature.FromField(b.GetFoundingLevel()))
		changes = append(changes, PutBroker(b))
		ledgers.Replicas, ledgers.Version = append(ledgers.Replicas, b.GetRaftId()), stored.SerialOf(b.GetRaftId())
	}
	if level > feature.Release1 { // Otherwise one of the founders writes no level.
		changes = append(changes, PutLevel(level))
	}
	return append(changes, PutPlacement(stored.CatalogLog, ledgers), PutPlacement(stored.GroupsLog, ledgers))
}

// Reload makes the view what Pebble has.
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
	return c.note(entries)
}

// note brings changes into the view. The lock is held.
func (c *Catalog) note(changes []*stored.Change) error {
	for _, change := range changes {
		var err error
		switch kind, name, _ := strings.Cut(strings.TrimPrefix(string(change.GetKey()), prefix+"/"), "/"); kind {
		case kindBroker:
			err = c.noteBroker(change.GetValue())
		case kindLevel:
			err = c.noteLevel(change.GetValue())
		case kindPlacement:
			err = c.notePlacement(name, change.GetValue())
		case kindTopic:
			err = c.noteTopic(change.GetValue())
		}
		if err != nil {
			return fmt.Errorf("reading %s from the broker's state: %w", change.GetKey(), err)
		}
	}
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}

func (c *Catalog) noteBroker(value []byte) error {
	b := new(stored.Broker)
	err := proto.Unmarshal(value, b)
	c.view.Brokers[b.GetNodeId()], c.view.Serial = b, max(c.view.Serial, stored.SerialOf(b.GetRaftId()))
	return err
}

func (c *Catalog) notePlacement(log string, value []byte) error {
	if c.touched[log] = true; value == nil {
		delete(c.view.Placements, log)
		return nil
	}
	p := new(stored.Placement)
	err := proto.Unmarshal(value, p)
	c.view.Placements[log], c.view.Serial = p, max(c.view.Serial, p.GetVersion())
	return err
}

func (c *Catalog) noteTopic(value []byte) error {
	entry := new(stored.Topic)
	if err := proto.Unmarshal(value, entry); err != nil {
		return err
	}
	topic := entry.GetTopic()
	id, name := topic.GetId(), strings.ToLower(topic.GetName())
	if c.view.Topics[id] != nil {
		delete(c.view.Topics, id)
		delete(c.byName, name)
	}
	if entry.GetDeleted() {
		c.deleted[id] = topic.GetName()
		return nil
	}
	c.view.Topics[id], c.byName[name] = entry, topic
	for i := range topic.GetConfig().GetPartitions() {
		c.touched[stored.Log(id, i)] = true
	}
	return nil
}

// owner is the side of a Catalog that its ledger calls.
type owner Catalog

func (o *owner) Applied(changes []*stored.Change) error {
	if len(changes) == 0 {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return (*Catalog)(o).note(changes)
}

func (o *owner) Restored() error { return (*Catalog)(o).Reload() }

func (o *owner) Lead(term kvstore.Term) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.term = term
	return nil
}

// Follow has nothing to undo: the view holds only what is committed.
func (o *owner) Follow() { _ = o.Lead(kvstore.Term{}) }
