// Package catalog knows which topics exist. It is a ledger with a view in memory.
package catalog

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/cluster/ledger"
	"github.com/arusmq/arus/internal/cluster/multiraft"
	"github.com/arusmq/arus/internal/cluster/raftlog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// maxPartitions bounds the partitions of all topics together.
const maxPartitions = 100_000

// A Catalog is this broker's replica of the catalog. The topics that it returns
// are shared and never change; an update replaces them.
type Catalog struct {
	Ledger *ledger.Ledger

	deciding sync.Mutex // held from checking a change until it is applied

	mu         sync.RWMutex
	term       uint64
	byID       map[string]*arusv1.Topic
	byName     map[string]*arusv1.Topic // in lower case, since folders may ignore case
	deleted    map[string]bool          // by id
	partitions int32
	changed    chan struct{}
}

// Open opens the catalog. It is up to date once its ledger has been started.
func Open(host *multiraft.Host, disk raftlog.Disk) (*Catalog, error) {
	c := &Catalog{
		byID:    map[string]*arusv1.Topic{},
		byName:  map[string]*arusv1.Topic{},
		deleted: map[string]bool{},
		changed: make(chan struct{}),
	}
	err := stored.Scan(disk.DB, stored.Key("topic"), func(_ []string, value []byte) error { return c.note(value) })
	if err != nil {
		return nil, err
	}
	c.Ledger, err = ledger.Open(host, disk, "catalog", (*owner)(c))
	return c, err
}

// Topic returns the topic of this name. If id is not empty, the topic must have it.
func (c *Catalog) Topic(name, id string) (*arusv1.Topic, error) {
	topic := c.folded(name)
	switch {
	case topic == nil || topic.GetName() != name:
		if err := names.CheckTopic(name); err != nil {
			return nil, err
		}
		if topic != nil {
			return nil, errs.TopicNotFound.New("there is no topic %q; did you mean %q?", name, topic.GetName())
		}
		return nil, errs.TopicNotFound.New("there is no topic %q; check the name, or create it with `arus topic create`", name)
	case id != "" && id != topic.GetId():
		return nil, errs.TopicNotFound.New("topic %q was deleted and made again; start afresh to use the new one", name)
	}
	return topic, nil
}

func (c *Catalog) folded(name string) *arusv1.Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byName[strings.ToLower(name)]
}

// ByID returns the topic with this id, or nil.
func (c *Catalog) ByID(id string) *arusv1.Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byID[id]
}

// Deleted reports whether the topic with this id was deleted. Only that, and
// never a topic's absence, is a reason to remove data.
func (c *Catalog) Deleted(id string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.deleted[id]
}

// Topics returns all topics, by name.
func (c *Catalog) Topics() []*arusv1.Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.byID), func(a, b *arusv1.Topic) int {
		return strings.Compare(a.GetName(), b.GetName())
	})
}

// Changed returns a channel that the next change closes.
func (c *Catalog) Changed() <-chan struct{} {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.changed
}

// Create makes a topic with these settings over the defaults.
func (c *Catalog) Create(name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	if err := names.CheckTopic(name); err != nil {
		return nil, err
	}
	c.deciding.Lock()
	defer c.deciding.Unlock()
	switch other := c.folded(name); {
	case other.GetName() == name:
		return nil, errs.TopicExists.New("topic %q exists already", name)
	case other != nil:
		return nil, errs.TopicExists.New("topic %q exists already, and names must differ by more than case", other.GetName())
	}
	return c.put(&arusv1.Topic{Name: name, Id: rand.Text(), Config: overlay(defaults(), config)}, 0)
}

// Update changes the settings that config sets.
func (c *Catalog) Update(name string, config *arusv1.TopicConfig) (*arusv1.Topic, error) {
	c.deciding.Lock()
	defer c.deciding.Unlock()
	old, err := c.Topic(name, "")
	if err != nil {
		return nil, err
	}
	updated := overlay(old.GetConfig(), config)
	if err := checkChange(old.GetConfig(), updated); err != nil {
		return nil, err
	}
	return c.put(&arusv1.Topic{Name: name, Id: old.GetId(), Config: updated}, old.GetConfig().GetPartitions())
}

// Delete removes a topic.
func (c *Catalog) Delete(name string) error {
	c.deciding.Lock()
	defer c.deciding.Unlock()
	topic, err := c.Topic(name, "")
	if err != nil {
		return err
	}
	return c.commit(&stored.Topic{Topic: &arusv1.Topic{Name: name, Id: topic.GetId()}, Deleted: true})
}

func (c *Catalog) put(topic *arusv1.Topic, hadPartitions int32) (*arusv1.Topic, error) {
	if err := check(topic.GetConfig()); err != nil {
		return nil, err
	}
	c.mu.RLock()
	added := topic.GetConfig().GetPartitions() - hadPartitions
	total := c.partitions + added
	c.mu.RUnlock()
	// A group's own topics are exempt: a dead letter must always have a place.
	if added > 0 && total > maxPartitions && !names.Reserved(topic.GetName()) {
		return nil, errs.LimitExceeded.New("that would make %d partitions in all, over the limit of %d; delete a topic first", total, maxPartitions)
	}
	return topic, c.commit(&stored.Topic{Topic: topic})
}

func (c *Catalog) commit(entry *stored.Topic) error {
	c.mu.RLock()
	term := c.term
	c.mu.RUnlock()
	result := make(chan error, 1)
	change := stored.Put(stored.Key("topic", entry.GetTopic().GetId()), entry)
	if err := c.Ledger.Commit(term, []*stored.Change{change}, func(err error) { result <- err }); err != nil {
		return err
	}
	return <-result
}

// note brings a stored entry into the view.
func (c *Catalog) note(value []byte) error {
	var entry stored.Topic
	if err := proto.Unmarshal(value, &entry); err != nil {
		return err
	}
	topic := entry.GetTopic()
	id, name := topic.GetId(), strings.ToLower(topic.GetName())
	if old := c.byID[id]; old != nil {
		c.partitions -= old.GetConfig().GetPartitions()
		delete(c.byID, id)
		delete(c.byName, name)
	}
	if entry.GetDeleted() {
		c.deleted[id] = true
		return nil
	}
	c.byID[id], c.byName[name] = topic, topic
	c.partitions += topic.GetConfig().GetPartitions()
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
	for _, change := range changes {
		if err := (*Catalog)(o).note(change.GetValue()); err != nil {
			return err
		}
	}
	close(o.changed)
	o.changed = make(chan struct{})
	return nil
}

func (o *owner) Lead(term uint64) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.term = term
	return nil
}

// Follow has nothing to undo: the view holds only what is committed, and the ledger refuses the old term.
func (o *owner) Follow() {}
