package consumergroup

import (
	"time"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A share consumer has a share session on each broker that it fetches from, and takes from each only the partitions that it
// asked for there. Each session is a queue's member like any other, except that it is granted only those partitions' records,
// and redriven ones.

// redirectDelay is how long a redriven record waits if no share session has room for it.
const redirectDelay = time.Second

func (m *member) isShareSession() bool { return m.ShareMember != "" }

// fetchesTopic is mayReceive for a share session.
func (m *member) fetchesTopic(topic string) bool {
	if names.IsRetryTopic(topic) {
		return len(m.fetches) > 0
	}
	return len(m.fetches[m.group.binding(topic).GetTopicId()]) > 0
}

// mayTakeFrom reports whether the member may be given a window's records.
func (m *member) mayTakeFrom(w *queue.Window) bool {
	if !m.isShareSession() || names.IsRetryTopic(w.Topic()) {
		return m.mayReceive(w.Topic())
	}
	p := m.group.epochs[Epoch(w.Epoch())]
	return p != nil && m.fetches[p.binding.TopicId][p.index]
}

// Subscribe sets the partitions that a share session fetches. It binds nothing.
type Subscribe struct {
	Session    Session
	Partitions map[string][]int32 // by topic id
}

func (c Subscribe) run(s *step) error {
	m, err := s.queueMember(c.Session)
	if err != nil {
		return err
	}
	if !m.isShareSession() {
		return errs.InvalidRequest.New("member %q is not a share session, so it takes whole topics", m.id)
	}
	m.fetches = map[string]map[int32]bool{}
	for id, indexes := range c.Partitions {
		m.fetches[id] = map[int32]bool{}
		for _, index := range indexes {
			m.fetches[id][index] = true
		}
	}
	s.catchUpWithTrims(m.group)
	s.rebalanceLater(m.group)
	return nil
}

// Redirect takes records from a share session that cannot give them to its client, and uses no attempt. A client is shown a
// redriven record in the partition that it first came from. The queue does not know which that is until a session has read it.
//
// The records go to another session that fetches the partition. If none has room, they wait for redirectDelay, so that they
// hold up no other record.
type Redirect struct {
	Records
	TopicID   string
	Partition int32
}

func (c Redirect) run(s *step) error {
	h, err := s.findHeld(c.Records)
	if err != nil || len(h.records) == 0 {
		return err
	}
	p := h.group.epochs[c.Epoch]
	for _, r := range h.records {
		if r.Holder() != h.worker { // The command names the record twice.
			continue
		}
		switch to := c.destination(h.member); {
		case !failureCounts(r):
			r.Return()
		case to == nil:
			r.Fail(s.postponed(r.FailureState()))
		default:
			r.Return()
			s.grantTo(to, p, r)
		}
	}
	s.noteFinished(h.member, 0)
	return nil
}

// destination returns the session that holds least, of the others that fetch the partition and have room. It may be nil.
func (c Redirect) destination(from *member) (to *member) {
	for _, m := range from.group.members {
		takes := m != from && m.session != 0 && m.fetches[c.TopicID][c.Partition] && m.worker.HasRoom()
		if takes && (to == nil || m.worker.Held() < to.worker.Held()) {
			to = m
		}
	}
	return to
}

// postponed returns a failure state that makes a record wait for redirectDelay. before may be nil.
func (s *step) postponed(before *stored.FailureState) *stored.FailureState {
	return &stored.FailureState{
		Failures: before.GetFailures(), Suspect: before.GetSuspect(), LastError: "no share consumer was fetching the partition that it came from",
		FailedMs: s.now.UnixMilli(), DueMs: s.now.Add(redirectDelay).UnixMilli(),
	}
}

// grantTo leases one of p's records to a member, unless the record has to wait.
func (s *step) grantTo(m *member, p *partition, r *queue.Record) {
	m.worker.Claim(r, s.now)
	m.worker.Finished(0)
	if r.Holder() == m.worker {
		s.notify(m, Granted{
			Epoch: Epoch(p.Epoch), Topic: p.binding.Topic, TopicID: p.binding.TopicId, Partition: p.index,
			Offsets: []int64{r.Offset()}, Failures: r.Failures(),
		})
	}
}
