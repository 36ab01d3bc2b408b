package consumergroup

import "github.com/arusmq/arus/internal/names"

// A group's dead-letter topic is trimmed up to the oldest dead letter that the group still needs. Other groups may be
// bound to that topic, so the trim also waits for the queue groups that hold its records (see holds.go). Only a purge
// does not wait, since it is a request to delete.

// A deadLetterTrim is how far this coordinator has asked for a group's dead-letter topic to be trimmed.
type deadLetterTrim struct {
	offset int64
	held   bool // the trim stopped short because another group still needs records
}

// oldestNeededDeadLetter returns the offset of the oldest dead letter that is listed or being redriven, or else the topic's end.
func (g *group) oldestNeededDeadLetter() int64 {
	oldest := g.DeadLetterEnd
	if len(g.DeadLetters) > 0 {
		oldest = g.DeadLetters[0].Start
	}
	for _, i := range g.intents {
		if redrive := i.GetRedrive(); redrive != nil {
			oldest = min(oldest, redrive.Ranges[0].Start)
		}
	}
	return oldest
}

// trimDeadLetters trims the group's dead-letter topic as far as the group, and any queue that reads the topic, allow.
func (s *step) trimDeadLetters(g *group) {
	wanted := g.oldestNeededDeadLetter()
	if wanted == 0 {
		return
	}
	held := s.queueHolds().oldestNeeded(names.DeadLetterTopic(g.name), partitionID{g.DeadLetterTopicId, 0})
	s.trimDeadLettersTo(g, min(wanted, held))
	g.deadLetterTrim.held = held < wanted
}

// trimPurged trims the dead-letter topic after a purge that began at offset first. If the trim reaches the purged dead
// letters, it does not wait for the queues that read the topic.
func (s *step) trimPurged(g *group, first int64) {
	wanted := g.oldestNeededDeadLetter()
	if first < wanted {
		s.trimDeadLettersTo(g, wanted)
		g.deadLetterTrim.held = false
	}
}

func (s *step) trimDeadLettersTo(g *group, offset int64) {
	if offset > g.deadLetterTrim.offset {
		g.deadLetterTrim.offset = offset
		s.emit(Trim{TopicID: g.DeadLetterTopicId, Offset: offset})
	}
}

// queueHolds returns an index of the records that queue groups hold against retention. It is built at most once in a
// step, because one step might trim the dead letters of every group.
func (s *step) queueHolds() holdIndex {
	if s.holdsOfQueues == nil {
		s.holdsOfQueues = new(s.indexHolds((*group).holdsExpired))
	}
	return *s.holdsOfQueues
}
