// Package consumergroup owns the state of all consumer groups, and its form in Pebble. It decides which member holds
// which partition or record, what is committed or settled, and when a failed record is retried or dead-lettered.
//
// It is a state machine with no goroutine, clock or access to a log. A command goes in; changes to Pebble and effects
// come out. The caller replicates the changes, and acts on the effects only once those and all earlier changes are
// durable. If that fails, it drops the Machine and loads another.
//
// It calls only its own internal packages and the leaves under internal/, and reads Pebble only in Load. Package
// coordinator runs it.
//
// Kafka's clients use the same groups. The commands for them take Kafka's messages: see kafkagroups.go.
//
// A record's failure state is its count of failures, its last error, and either the time of its next attempt or its
// dead-letter intent.
package consumergroup

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/consumergroup/internal/queue"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// The bounds on what a Machine holds.
const (
	maxGroups           = 10_000
	maxMembers          = 10_000 // of a group
	maxBindings         = 1_000  // of a group
	maxIntents          = 65_536 // of a group
	maxDeadLetterRanges = 20_000 // separate ranges in a group's list of dead letters, which splits when some are taken from its middle
	maxErrorBytes       = 1_024
	// A queue group's partitions share maxUnsettled evenly, but each partition's limit is at least minUnsettled.
	// The records that it sets aside do not count.
	maxUnsettled = 65_536
	minUnsettled = 128
)

// An Epoch names one unbroken pass over one partition: by one member of a stream group, or by all of a queue's. Its
// high bits are the coordinator's term and its low bits are a counter, so no epoch is ever used twice.
type Epoch uint64

const epochCounterBits = 40

// A Session names one stream of a member. The caller chooses it, and 0 is none.
type Session uint64

// A Machine is the state of all groups during one term of their coordinator.
// It is not safe for concurrent use.
type Machine struct {
	lastEpoch Epoch
	groups    map[string]*group // by name in lower case, since their topics' names may not differ by case alone
	sessions  map[Session]*member
	floors    map[partitionID]*floor
	growths   map[string]*stored.Growth // the catalog's, by topic id; empty until the first FollowTopics
	lastScan  ScanID
	scans     map[ScanID]*partition
	// The deadlines of disconnected members and of revoked partitions, so that a Tick need not search for them.
	absent   map[*member]time.Time
	revoking map[*partition]time.Time

	queueBudget   queue.Budget
	kafkaBudget   kafkagroup.Budget
	metadataBytes int // in the commits of Kafka's clients
}

// A Command is something that happens to the groups. A command that is refused changes nothing.
type Command interface{ run(*step) error }

// A Result is what a command did.
type Result struct {
	Changes []*stored.Change
	Effects []Effect
}

// Step carries out a command at the time now.
func (m *Machine) Step(now time.Time, c Command) (Result, error) {
	s := &step{Machine: m, now: now}
	if err := c.run(s); err != nil {
		return Result{}, err
	}
	return s.finish(), nil
}

// A step collects a command's result.
type step struct {
	*Machine
	now          time.Time
	unbalanced   []*group
	undispatched map[*group]bool // queue groups that may have records to grant
	unlimited    []*group        // groups whose limits may be out of date
	changes      []*stored.Change
	unsaved      []record
	effects      []Effect
	assigned     map[*member]int   // where in effects a member's Assigned is
	bundle       *deadLetterBundle // takes the step's dead letters, if it is set

	holdsOfQueues *holdIndex // nil until queueHolds builds it
}

// A record is a piece of state that has its own key in Pebble. It is not a record of a topic.
type record interface {
	// change returns the write that makes Pebble agree with memory.
	change() *stored.Change
}

func (s *step) save(r record) { s.unsaved = append(s.unsaved, r) }
func (s *step) emit(e Effect) { s.effects = append(s.effects, e) }

// rebalanceLater schedules one rebalance of g for the end of the step, after a change of its members or partitions.
func (s *step) rebalanceLater(g *group) {
	s.limitLater(g)
	if consumer, ok := g.kafkaConsumer(); ok {
		consumer.TopicsChanged()
	}
	if !slices.Contains(s.unbalanced, g) {
		s.unbalanced = append(s.unbalanced, g)
	}
}

// dispatchLater schedules one dispatch of a queue group for the end of the step.
func (s *step) dispatchLater(g *group) {
	if s.undispatched == nil {
		s.undispatched = map[*group]bool{}
	}
	s.undispatched[g] = true
}

func (s *step) finish() Result {
	for _, g := range s.unbalanced {
		if g.queue == nil {
			s.rebalance(g)
		} else {
			s.openWindows(g)
		}
	}
	for g := range s.undispatched {
		s.dispatch(g)
	}
	for _, g := range s.unlimited {
		s.updateLimits(g)
	}
	s.limitAssignments()
	result := Result{Changes: s.changes, Effects: s.effects}
	saved := make(map[record]bool, len(s.unsaved))
	for _, r := range s.unsaved {
		if !saved[r] {
			saved[r] = true
			result.Changes = append(result.Changes, r.change())
		}
	}
	return result
}

func (s *step) newEpoch() Epoch {
	s.lastEpoch++
	return s.lastEpoch
}

// group returns the group of this name, unless it is being deleted.
func (m *Machine) group(name string) (*group, error) {
	g := m.groups[strings.ToLower(name)]
	if g == nil || g.name != name || g.deleting() {
		if err := names.CheckGroup(name); err != nil {
			return nil, err
		}
		return nil, errs.GroupNotFound.New("there is no group %q; `arus group list` shows those there are", name)
	}
	return g, nil
}

// inOrder returns a map's values by key.
func inOrder[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
