package consumergroup

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// Each of these types embeds its durable state as a stored message. The other fields are rebuilt on loading, or do not
// outlive a coordinator.

type group struct {
	*stored.Group
	name     string
	members  map[string]*member
	topics   map[string][]*partition   // by topic id, for each binding
	epochs   map[Epoch]*partition      // the partitions that have an owner or a window
	intents  []*intent                 // in order; the first is being performed
	pending  map[uint64]*pendingCommit // by the epoch of their producer
	gone     bool
	failures Failures

	deadLetterTrim deadLetterTrim

	queue *queue.Queue // nil in a stream group
	// inherited are the members that may hold records from the last coordinator. Leases are not stored, so this
	// coordinator does not know which records they hold. It grants nothing until each of these members has joined again
	// or timed out.
	inherited map[*member]bool
	// awaitsWithdrawn means that a cut may be unfinished only because members still hold records that were skipped.
	awaitsWithdrawn bool

	kafka kafkagroup.Membership // nil unless Kafka's clients were the last to join or to create the group
	// share has the share consumers of a queue. It is nil until the first has joined.
	share *kafkagroup.Share
	// untidySince is when it last changed in a way that may leave something for tidy, or zero if tidy has run since.
	untidySince time.Time
	// metadataBytes is the size of the metadata in its Kafka commits.
	metadataBytes int
}

type kafkaMember struct {
	group *group
	*kafkagroup.Member
}

type member struct {
	*stored.Member
	group   *group
	id      string
	session Session // 0 while its stream is broken
	gone    bool
	// clientLost is how a stream member's last session ended. It is kept until the member joins again or is removed,
	// which shows whether its process died.
	clientLost ClientLost

	worker        *queue.Worker // nil in a stream group
	clientAtFault bool          // its session ended because of its client, and not because of a broker
	retiring      bool          // it is sent Retired once it holds nothing

	fetches map[string]map[int32]bool // the partitions of a share session, by topic id
}

type partition struct {
	*stored.Progress
	group       *group
	binding     *stored.Binding
	index       int32
	nextOwner   *member                 // the member that gets it once it is released, or nil
	window      *queue.Window           // nil in a stream group
	scan        ScanID                  // the one under way, or 0
	rereading   bool                    // the scan is reading the keys of the records that were loaded from Pebble
	pending     []*stored.PendingOffset // the offsets that transactions may yet commit
	cut         *stored.Cut             // the oldest cut of its topic that the group has yet to finish, or nil
	limit       Limit                   // how far the group may read it
	needsMember bool                    // a scan found a matching record at the committed offset, or a gap, so only a member can move it on
	preview     preview
	reading     bool // lower priorities need not wait for its next scan: see beginQueueScan
	gone        bool
}

type intent struct {
	*stored.Intent
	group  *group
	bundle *deadLetterBundle // the bundle that stores it; nil if it has a key of its own
	gone   bool
}

func newGroup(name string) *group {
	return &group{
		Group:   new(stored.Group),
		name:    name,
		members: map[string]*member{},
		topics:  map[string][]*partition{},
		epochs:  map[Epoch]*partition{},
		pending: map[uint64]*pendingCommit{},
	}
}

// setUp creates the queue of a queue group that was just created or loaded.
func (s *step) setUp(g *group) {
	if g.Mode == arusv1.GroupMode_GROUP_MODE_QUEUE {
		g.queue, g.inherited = queue.New(g.Config.GetKeyOrder(), &s.queueBudget, s.now), map[*member]bool{}
		g.setTTL()
	}
}

func (g *group) deleting() bool {
	return len(g.intents) > 0 && g.intents[len(g.intents)-1].GetDelete()
}

// binding returns the group's binding to the topic of this name, or nil.
func (g *group) binding(topic string) *stored.Binding {
	if i, ok := g.findBinding(topic); ok {
		return g.Bindings[i]
	}
	return nil
}

func (g *group) findBinding(topic string) (int, bool) {
	return slices.BinarySearchFunc(g.Bindings, topic, func(b *stored.Binding, topic string) int {
		return strings.Compare(b.Topic, topic)
	})
}

// partition returns one of the group's partitions, or nil.
func (g *group) partition(topicID string, index int32) *partition {
	if topic := g.topics[topicID]; index >= 0 && int(index) < len(topic) {
		return topic[index]
	}
	return nil
}

// partitions yields the group's partitions, by topic name and number.
func (g *group) partitions(yield func(*partition) bool) {
	for _, b := range g.Bindings {
		for _, p := range g.topics[b.TopicId] {
			if !yield(p) {
				return
			}
		}
	}
}

func (g *group) addMember(id string) *member {
	m := &member{Member: new(stored.Member), group: g, id: id}
	g.members[id] = m
	if g.queue != nil {
		m.worker = g.queue.AddWorker(id)
	}
	return m
}

// subscribes reports whether the member subscribes to a topic.
func (m *member) subscribes(topic string) bool {
	_, found := slices.BinarySearch(m.Topics, topic)
	return found || len(m.Topics) == 0
}

// subscribesToAll reports whether the member subscribes to every topic that a redriven record could be from.
func (m *member) subscribesToAll() bool {
	return !m.isShareSession() && !slices.ContainsFunc(m.group.Bindings, func(b *stored.Binding) bool {
		return !m.subscribes(b.Topic) && !names.IsRetryTopic(b.Topic)
	})
}

// mayReceive reports whether the member may be given a topic's records. Redriven records go to a member that
// subscribes to every topic, or to any member if no such member is connected.
func (m *member) mayReceive(topic string) bool {
	if m.isShareSession() {
		return m.fetchesTopic(topic)
	}
	if !names.IsRetryTopic(topic) {
		return m.subscribes(topic)
	}
	if m.subscribesToAll() {
		return true
	}
	for _, other := range m.group.members {
		if other.session != 0 && other.subscribesToAll() {
			return false
		}
	}
	return true
}

func (m *member) sessionTimeout() time.Duration {
	return time.Duration(m.SessionTimeoutMs) * time.Millisecond
}

func (m *member) releaseTimeout() time.Duration {
	return time.Duration(m.ReleaseTimeoutMs) * time.Millisecond
}

// owner returns the member that holds the partition, or nil.
func (p *partition) owner() *member { return p.group.members[p.Owner] }

// deadLettering reports whether the partition waits for a dead letter to be stored. Its epoch has then ended.
func (p *partition) deadLettering() bool { return p.Failure.GetIntent() != 0 }

func (p *partition) partitionID() partitionID { return partitionID{p.binding.TopicId, p.index} }

func (p *partition) name() string {
	return "partition " + strconv.Itoa(int(p.index)) + " of topic " + strconv.Quote(p.binding.Topic)
}
