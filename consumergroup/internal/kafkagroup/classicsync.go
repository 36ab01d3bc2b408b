package kafkagroup

import (
	"bytes"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Sync asks for a member's assignment. The answer to the ticket comes once the leader's request has brought them all.
func (c *Classic) Sync(now time.Time, ticket Ticket, req *kmsg.SyncGroupRequest) error {
	m, err := c.current(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	h := c.header
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != h.ProtocolType, req.Protocol != nil && *req.Protocol != h.ProtocolName:
		return kerr.InconsistentGroupProtocol
	case h.Phase == joining:
		return kerr.RebalanceInProgress
	case h.Phase == syncing && m.ID == h.Leader:
		if err := c.assign(now, req.GroupAssignment); err != nil {
			return err
		}
	}
	c.answerSync(now, m, kerr.RebalanceInProgress) // Nobody waits for an earlier request of its own any more.
	m.sync, m.synced = ticket, true
	if h.Phase == stable {
		c.answerSync(now, m, nil)
	}
	return nil
}

// assign stores the leader's assignments, and answers the members that wait. One that the leader left out gets nothing.
func (c *Classic) assign(now time.Time, assignments []kmsg.SyncGroupRequestGroupAssignment) error {
	byMember := make(map[string][]byte, len(c.members))
	for _, a := range assignments {
		if c.members[a.MemberID] != nil {
			byMember[a.MemberID] = a.MemberAssignment
		}
	}
	growth := 0
	for id, m := range c.members {
		growth += len(byMember[id]) - len(m.Assignment)
	}
	if err := c.checkRoom(growth); err != nil {
		return err
	}
	c.setPhase(stable)
	for _, m := range c.Members() {
		if !bytes.Equal(m.Assignment, byMember[m.ID]) {
			m.Assignment = bytes.Clone(byMember[m.ID])
			c.save(m)
		}
		c.answerSync(now, m, nil)
	}
	return nil
}
