package consumergroup

import (
	"slices"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/assign"
)

// rebalance moves the group toward an even assignment. A partition with no owner is assigned at once. A partition that
// must move is first revoked, and is reassigned when it is released. The others are not touched.
func (s *step) rebalance(g *group) {
	members := slices.DeleteFunc(inOrder(g.members), func(m *member) bool { return m.session == 0 })
	gains := map[*member]Assigned{}
	for _, placement := range plan(g, members) {
		p, to := placement.partition, placement.member
		_, revoking := s.revoking[p]
		switch {
		case revoking:
			p.nextOwner = to
		case p.owner() == to:
			p.nextOwner = nil
		case p.deadLettering(): // Nobody is working on it, and nobody can until its dead letter is stored.
			s.unassign(p, nil)
			p.nextOwner = to
		case p.Owner == "":
			gains[to] = append(gains[to], s.beginEpoch(p, to))
		default:
			s.revoke(p, to)
		}
	}
	for _, m := range members {
		s.assign(m, gains[m]...)
	}
}

// A placement is the member that should own a partition. The member is nil if none subscribes to the topic.
type placement struct {
	partition *partition
	member    *member
}

// plan shares the group's partitions among its connected members. A disconnected member's partitions are left out,
// because they stay with that member until it returns or times out.
func plan(g *group, members []*member) []placement {
	numbers := make(map[*member]int, len(members))
	for i, m := range members {
		numbers[m] = i
	}
	var placements []placement
	topics := make([]assign.Topic, len(g.Bindings))
	for i, b := range g.Bindings {
		topics[i].Subscribers = subscribers(b.Topic, members)
		for _, p := range g.topics[b.TopicId] {
			holder := p.owner()
			if holder != nil && holder.session == 0 {
				continue
			}
			if p.nextOwner != nil {
				holder = p.nextOwner
			}
			number, ok := numbers[holder]
			if !ok {
				number = assign.Nobody
			}
			placements, topics[i].Owners = append(placements, placement{partition: p}), append(topics[i].Owners, number)
		}
	}
	assign.Balance(topics, len(members))
	next := 0
	for _, topic := range topics {
		for _, number := range topic.Owners {
			if number != assign.Nobody {
				placements[next].member = members[number]
			}
			next++
		}
	}
	return placements
}

// subscribers returns the indexes of the members that may own a topic's partitions.
func subscribers(topic string, members []*member) (numbers []int) {
	for i, m := range members {
		if m.mayReceive(topic) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

// assign tells a member of epochs that begin. All of the epochs that begin in one step reach the member as one
// Assigned.
func (s *step) assign(m *member, assignments ...Assignment) {
	if len(assignments) == 0 {
		return
	}
	if at, ok := s.assigned[m]; ok {
		notice := s.effects[at].(Notice)
		s.effects[at] = Notice{notice.Session, append(notice.Event.(Assigned), assignments...)}
		return
	}
	s.announce(m, assignments)
}

// announce sends an Assigned, even an empty one. Later calls of assign in the same step append to it.
func (s *step) announce(m *member, assignments Assigned) {
	if m.session == 0 {
		return
	}
	if s.assigned == nil {
		s.assigned = map[*member]int{}
	}
	s.assigned[m] = len(s.effects)
	s.notify(m, assignments)
}

// beginEpoch makes m the owner of p under a new epoch, which starts at the committed offset.
func (s *step) beginEpoch(p *partition, m *member) Assignment {
	s.clearOwner(p)
	epoch := s.newEpoch()
	p.Owner, p.Epoch, p.group.epochs[epoch] = m.id, uint64(epoch), p
	return s.assignment(p, p.Committed)
}

func (s *step) assignment(p *partition, offset int64) Assignment {
	a := Assignment{
		Epoch:     Epoch(p.Epoch),
		Topic:     p.binding.Topic,
		TopicID:   p.binding.TopicId,
		Partition: p.index,
		Offset:    offset,
		Committed: p.Committed,
		Filters:   p.binding.Filters,
	}
	if t := p.Failure; offset == p.Committed && t != nil {
		a.Failures, a.Delay = t.Failures, max(time.UnixMilli(t.DueMs).Sub(s.now), 0)
	}
	if losses := p.losses(); offset == p.Committed && losses.GetCount() >= lossesToSuspect {
		a.Losses, a.SuspectEnd = losses.Count, losses.End
	}
	if p.awaitsMarker() {
		a.Delay = untilMarker
	}
	return a
}

// restart ends p's epoch. Its owner gets the next one, unless the partition was being revoked or has no owner.
func (s *step) restart(p *partition) {
	owner := p.owner()
	if _, revoking := s.revoking[p]; revoking || owner == nil {
		s.reassign(p, nil)
		return
	}
	s.assign(owner, s.beginEpoch(p, owner))
}

// reassign takes p from its owner and gives it to its next owner. If p has no next owner that is connected, the whole
// group is rebalanced.
func (s *step) reassign(p *partition, cause error) {
	s.unassign(p, cause)
	if nextOwner := p.nextOwner; nextOwner != nil && nextOwner.session != 0 {
		s.assign(nextOwner, s.beginEpoch(p, nextOwner))
	} else {
		s.rebalanceLater(p.group)
	}
}

func (s *step) revoke(p *partition, nextOwner *member) {
	timeout := p.owner().releaseTimeout()
	p.nextOwner, s.revoking[p] = nextOwner, s.now.Add(timeout)
	s.notify(p.owner(), Revoking{Epoch(p.Epoch), timeout})
}

// unassign takes p from its owner, if it has one, and sends that member the cause. It leaves p.nextOwner as it is.
func (s *step) unassign(p *partition, cause error) {
	if owner, nextOwner := p.owner(), p.nextOwner; owner != nil {
		s.notify(owner, Unassigned{Epoch(p.Epoch), cause})
		s.clearOwner(p)
		p.nextOwner = nextOwner
	}
}

func (s *step) clearOwner(p *partition) {
	delete(p.group.epochs, Epoch(p.Epoch))
	delete(s.revoking, p)
	p.Owner, p.Epoch, p.nextOwner = "", 0, nil
	s.save(p)
}

// Release gives up a partition. If the partition was not being revoked, which can happen after a change of
// coordinator, the same member may get it again.
type Release struct {
	Session Session
	Epoch   Epoch
}

func (c Release) run(s *step) error {
	p, err := s.current(c.Session, c.Epoch)
	if err == nil {
		s.reassign(p, nil)
	}
	return err
}
