package consumergroup

import (
	"cmp"
	"slices"
	"strings"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// An intent is a stored promise to do work in another Raft group: to write a dead letter, to redrive dead letters, or
// to delete a group's topics. The work takes three steps: the consumer group commits the intent, the coordinator
// performs it, and the consumer group commits that it is finished.
//
// Dead letters and redrives go to different topics, so neither waits for the other. A group writes one batch at a time
// to each topic, so it needs to remember only one sequence number for each. A deletion waits for nothing: it discards
// the other intents.

func (i *intent) isDeadLetter() bool { return i.GetDeadLetter() != nil }
func (i *intent) isRedrive() bool    { return i.GetRedrive() != nil }

// oldestIntent returns the first open intent of a kind, or nil.
func (g *group) oldestIntent(isKind func(*intent) bool) *intent {
	at := slices.IndexFunc(g.intents, isKind)
	if at < 0 {
		return nil
	}
	return g.intents[at]
}

// openIntent adds an intent to the group. It emits a Perform for it, unless an earlier intent of the same kind is
// open.
func (s *step) openIntent(g *group, work *stored.Intent) (id uint64) {
	if work.GetDelete() {
		s.closeIntents(g, g.intents)
	}
	g.LastIntent++
	work.Id = g.LastIntent
	i := &intent{Intent: work, group: g}
	g.intents = append(g.intents, i)
	if s.bundle != nil {
		s.bundle.add(i)
	}
	s.save(g)
	s.saveIntent(i)
	switch {
	case i.GetDelete():
		s.emit(Perform{Group: g.name, Intent: work})
	case i.isDeadLetter() && i == g.oldestIntent((*intent).isDeadLetter):
		s.performDeadLetters(g)
	case i.isRedrive() && i == g.oldestIntent((*intent).isRedrive):
		s.performRedrive(g)
	}
	return work.Id
}

// closeIntents removes some of a group's open intents.
func (s *step) closeIntents(g *group, closed []*intent) {
	for _, i := range closed {
		i.gone = true
		s.saveIntent(i)
	}
	g.intents = slices.DeleteFunc(g.intents, func(i *intent) bool { return i.gone })
}

// resumeIntents asks again for the work that the last coordinator may have begun.
func (s *step) resumeIntents(g *group) {
	if g.deleting() {
		s.emit(Perform{Group: g.name, Intent: g.intents[len(g.intents)-1].Intent})
		return
	}
	s.resumeDeadLetters(g)
	s.performRedrive(g)
}

// performRedrive asks for the oldest redrive, if there is one.
func (s *step) performRedrive(g *group) {
	if next := g.oldestIntent((*intent).isRedrive); next != nil {
		s.emit(Perform{Group: g.name, Intent: next.Intent, ProducerID: cmp.Or(g.RetryProducerId, g.ProducerId), Sequence: g.RetrySequence})
	}
}

// performing returns the open intent that a Perform named. If its group is being deleted, the error is GroupNotFound.
func (s *step) performing(group string, id uint64) (*intent, error) {
	g := s.groups[strings.ToLower(group)]
	if g == nil {
		return nil, errs.GroupNotFound.New("group %q was deleted", group)
	}
	i := g.oldestIntent(func(i *intent) bool { return i.Id == id })
	switch {
	case g.deleting() && (i == nil || !i.GetDelete()):
		return nil, errs.GroupNotFound.New("group %q is being deleted", group)
	case i == nil:
		return nil, errs.Internal.New("group %q was not performing intent %d", group, id)
	}
	return i, nil
}

// Renumber gives a group a new producer id for the topic that an intent writes to, and restarts the sequence at 0. It
// is used when the topic refuses the group's sequence number, because a repair has truncated either the topic or the
// groups' own log. Release 1 has one producer id for both the dead-letter and the retry topic, so this needs
// feature.Release2.
type Renumber struct {
	Group      string
	Intent     uint64
	ProducerID uint64
}

func (c Renumber) run(s *step) error {
	i, err := s.performing(c.Group, c.Intent)
	if err != nil {
		return err
	}
	g := i.group
	if i.isRedrive() {
		g.RetryProducerId, g.RetrySequence = c.ProducerID, 0
	} else {
		// The retry topic keeps its producer id, because a redrive might be under way.
		g.RetryProducerId = cmp.Or(g.RetryProducerId, g.ProducerId)
		g.ProducerId, g.DeadLetterSequence = c.ProducerID, 0
	}
	s.save(g)
	return nil
}

// Finish reports that a Perform is done.
type Finish struct {
	Group  string
	Intent uint64
	// TopicID, Offset and Count say where the batch was stored. Count leaves out the records that no longer existed.
	TopicID string
	Offset  int64
	Count   int
}

func (c Finish) run(s *step) error {
	done, err := s.performing(c.Group, c.Intent)
	if err != nil {
		return err
	}
	g := done.group
	s.save(g)
	switch {
	case done.isDeadLetter():
		s.finishDeadLetters(g, c)
	case done.isRedrive():
		s.closeIntents(g, []*intent{done})
		g.RetrySequence++
		s.bind(g, Binding{Topic: names.RetryTopic(g.name), TopicID: c.TopicID, Start: []int64{0}})
		s.trimDeadLetters(g)
		s.performRedrive(g)
	default:
		s.closeIntents(g, g.intents)
		s.dropPending(g)
		g.gone = true
		delete(s.groups, strings.ToLower(g.name))
	}
	return nil
}

// advancePastDeadLetter settles a record whose dead letter is now stored. It does nothing if a seek has already moved
// the group off that record.
func (s *step) advancePastDeadLetter(p *partition, offset int64, intent uint64) {
	if p.window != nil {
		if r := p.window.Find(offset); r != nil && r.FailureState().GetIntent() == intent {
			r.Withdraw() // If an operator rejected the record, a member might still hold it.
			s.dispatchLater(p.group)
		}
	} else if p.Failure.GetIntent() == intent {
		s.moveTo(p, offset+1)
		s.restart(p)
	}
}

// AdminIntents returns the lowest and highest ids among a group's open intents to redrive or delete, or zeros if it has
// none.
func (m *Machine) AdminIntents(group string) (oldest, newest uint64) {
	g := m.groups[strings.ToLower(group)]
	if g == nil {
		return 0, 0
	}
	for _, i := range g.intents {
		if !i.isDeadLetter() {
			oldest, newest = cmp.Or(oldest, i.Id), i.Id
		}
	}
	return oldest, newest
}

// NewestIntents returns, by group, the ids of its newest open dead letter and its newest other open intent. Each kind is
// finished in order, so once those are, all that are open now are too.
func (m *Machine) NewestIntents() map[string][]uint64 {
	all := map[string][]uint64{}
	for _, g := range m.groups {
		newest := map[bool]uint64{}
		for _, i := range g.intents {
			newest[i.isDeadLetter()] = i.Id
		}
		for _, id := range newest {
			all[g.name] = append(all[g.name], id)
		}
	}
	return all
}
