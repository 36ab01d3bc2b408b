package consumergroup

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/consumergroup/internal/queue"
	"github.com/arusmq/arus/internal/stored"
)

// Prefix is the first part of every key that the groups have in Pebble.
const Prefix = stored.GroupsPrefix

// The kinds of key under group/<name>/. They sort in the order that Load needs.
const (
	kindGroup         = "group"
	kindIntent        = "intent"
	kindKafkaMember   = "kafka"
	kindMember        = "member"
	kindProgress      = "progress"
	kindQueued        = "queued"
	kindFailureState  = "trouble"
	kindPendingCommit = "txn"
)

// floorsName takes the place of the group's name in the floors' keys. It is not a valid group name, so the keys cannot
// clash.
const floorsName = "@floor"

func write(gone bool, m proto.Message, parts ...string) *stored.Change {
	key := stored.Key(append([]string{Prefix}, parts...)...)
	if gone {
		return stored.Delete(key)
	}
	return stored.Put(key, m)
}

// ordinal formats a number at a fixed width, so that keys sort in numeric order.
func ordinal(n uint64) string { return fmt.Sprintf("%016x", n) }

func (g *group) change() *stored.Change { return write(g.gone, g.Group, g.name, kindGroup) }

func (i *intent) change() *stored.Change {
	return write(i.gone, i.Intent, i.group.name, kindIntent, ordinal(i.Id))
}

func (m *member) change() *stored.Change {
	return write(m.gone, m.Member, m.group.name, kindMember, m.id)
}

// A Kafka member's id may have any character, so its key has it escaped.
func (m kafkaMember) change() *stored.Change {
	return write(m.Gone, m.KafkaMember, m.group.name, kindKafkaMember, url.PathEscape(m.ID))
}

func (p *partition) change() *stored.Change {
	return write(p.gone, p.Progress, p.group.name, kindProgress, p.partitionID().String())
}

func (p *pendingCommit) change() *stored.Change {
	return write(p.gone, p.PendingCommit, p.group.name, kindPendingCommit, ordinal(p.Transaction.GetEpoch()))
}

func (f *floor) change() *stored.Change {
	return write(f.gone, f.Floor, floorsName, f.partitionID.String())
}

// saveWindow adds the unsaved pages and failure states of a queue's window to the step's changes.
func (s *step) saveWindow(p *partition) {
	name, at := p.group.name, p.partitionID().String()
	for first, page := range p.window.UnsavedPages {
		s.changes = append(s.changes, write(page == nil, page, name, kindQueued, at, ordinal(uint64(first))))
	}
	for offset, failure := range p.window.UnsavedFailureStates {
		s.changes = append(s.changes, write(failure == nil, failure, name, kindFailureState, at, ordinal(uint64(offset))))
	}
}

// Load returns the groups as Pebble has them, for a coordinator that begins its term now, and the effects that the
// previous coordinator might have left undone. queueBytes is the memory for the records that queues set aside.
//
// Every member starts out disconnected, with a full session timeout. So nobody
// is given a partition or a record that its old owner may still be working on.
func Load(db pebble.Reader, term uint64, queueBytes int64, now time.Time) (*Machine, []Effect, error) {
	s := &step{now: now, Machine: &Machine{
		lastEpoch: Epoch(term << epochCounterBits),
		groups:    map[string]*group{},
		sessions:  map[Session]*member{},
		floors:    map[partitionID]*floor{},
		scans:     map[ScanID]*partition{},
		absent:    map[*member]time.Time{},
		revoking:  map[*partition]time.Time{},

		queueBudget: queue.Budget{Bytes: queueBytes},
	}}
	if err := stored.Scan(db, stored.Key(Prefix), s.load); err != nil {
		return nil, nil, err
	}
	for _, g := range inOrder(s.groups) {
		g.restoreBundledFailures()
		s.resumeIntents(g)
		if g.kafka != nil {
			g.kafka.Resume(now)
			g.untidySince = now
		}
		if g.share != nil {
			g.share.Resume(now)
		}
		s.trimDeadLetters(g)
		for p := range g.partitions {
			s.trimRetries(p)
			if p.window != nil {
				s.requestScan(p)
			}
		}
		for _, m := range g.members {
			if g.queue != nil {
				g.inherited[m] = true
			}
		}
	}
	for _, f := range s.floors {
		s.emit(f.trim())
	}
	return s.Machine, s.effects, nil
}

func (s *step) load(key []string, value []byte) error {
	if key[0] == stored.ProducersName || key[0] == stored.PurgeName { // These keys are not the groups'.
		return nil
	}
	if len(key) < 2 || len(key) != keyParts(key[0], key[1]) {
		return errors.New("this version of Arus knows no key of that form")
	}
	name, kind, rest := key[0], key[1], key[2:]
	g := s.groups[strings.ToLower(name)]
	switch {
	case name == floorsName:
		at, err := parsePartitionID(key[1:])
		s.floors[at] = &floor{Floor: new(stored.Floor), partitionID: at}
		return cmp.Or(err, proto.Unmarshal(value, s.floors[at].Floor))
	case kind == kindGroup:
		return s.loadGroup(name, value)
	case g == nil:
		return fmt.Errorf("group %q has no record of its own", name)
	case kind == kindIntent:
		return g.loadIntent(value)
	case kind == kindPendingCommit:
		return s.loadPendingCommit(g, value)
	case kind == kindKafkaMember:
		return g.loadKafkaMember(rest[0], value)
	case kind == kindMember:
		m := g.addMember(rest[0])
		err := proto.Unmarshal(value, m.Member)
		s.absent[m] = s.now.Add(m.sessionTimeout())
		return err
	}
	at, err := parsePartitionID(rest)
	p := g.partition(at.topicID, at.partition)
	if err != nil || p == nil {
		return fmt.Errorf("group %q is not bound to that partition", g.name)
	}
	if kind == kindProgress {
		return s.loadProgress(p, value)
	}
	return s.loadIntoWindow(p, kind, rest[2], value)
}

// keyParts returns how many parts a key with this name and kind has after Prefix, or 0 if the kind is unknown.
func keyParts(name, kind string) int {
	switch {
	case name == floorsName, kind == kindIntent, kind == kindKafkaMember, kind == kindMember, kind == kindPendingCommit:
		return 3
	case kind == kindGroup:
		return 2
	case kind == kindProgress:
		return 4
	case kind == kindQueued, kind == kindFailureState:
		return 5
	}
	return 0
}

func (s *step) loadGroup(name string, value []byte) error {
	g := newGroup(name)
	s.groups[strings.ToLower(name)] = g
	err := proto.Unmarshal(value, g.Group)
	s.setUp(g)
	g.kafka = s.openMembership(g, g.Kafka)
	if g.Kafka.GetProtocol() == kafkagroup.ShareProtocol {
		g.share = kafkagroup.NewShare(g.Kafka, &s.kafkaBudget)
	}
	for _, b := range g.Bindings {
		g.addPartitions(b)
	}
	return err
}

func (g *group) loadKafkaMember(escapedID string, value []byte) error {
	id, err := url.PathUnescape(escapedID)
	if err != nil || g.kafka == nil && g.share == nil {
		return fmt.Errorf("group %q has no place for it", g.name)
	}
	state := new(stored.KafkaMember)
	if err := proto.Unmarshal(value, state); err != nil {
		return err
	}
	if g.share != nil {
		g.share.Load(id, state)
	} else {
		g.kafka.Load(id, state)
	}
	return nil
}

func (s *step) loadPendingCommit(g *group, value []byte) error {
	pending := &pendingCommit{PendingCommit: new(stored.PendingCommit), group: g}
	if err := proto.Unmarshal(value, pending.PendingCommit); err != nil {
		return err
	}
	if len(pending.Acks) > 0 && g.queue == nil {
		return fmt.Errorf("group %q has no place for it", g.name)
	}
	s.attach(pending)
	return nil
}

func parsePartitionID(parts []string) (partitionID, error) {
	index, err := strconv.ParseInt(parts[1], 10, 32)
	return partitionID{parts[0], int32(index)}, err
}

func (s *step) loadProgress(p *partition, value []byte) error {
	g, err := p.group, proto.Unmarshal(value, p.Progress)
	s.adjustForClock(p.Failure)
	s.countMetadata(g, len(p.KafkaCommit.GetMetadata()))
	if p.Epoch != 0 {
		g.epochs[Epoch(p.Epoch)] = p
	}
	if g.queue != nil {
		p.window = g.queue.Open(p.Epoch, p.binding.Topic, p.partitionID().String(), p.Cursor)
		p.window.SetPriority(p.binding.Priority)
	}
	return err
}

func (s *step) loadIntoWindow(p *partition, kind, number string, value []byte) error {
	offset, err := strconv.ParseInt(number, 16, 64)
	if err != nil || p.window == nil {
		return fmt.Errorf("group %q has no place for it", p.group.name)
	}
	if kind == kindQueued {
		page := new(stored.Page)
		if err = proto.Unmarshal(value, page); err == nil && !p.window.LoadPage(offset, page) {
			return fmt.Errorf("the page does not fit what group %q has read", p.group.name)
		}
		return err
	}
	failure := new(stored.FailureState)
	err = proto.Unmarshal(value, failure)
	s.adjustForClock(failure)
	if err == nil && !p.window.LoadFailureState(offset, failure) {
		return fmt.Errorf("group %q has settled that record", p.group.name)
	}
	return err
}
