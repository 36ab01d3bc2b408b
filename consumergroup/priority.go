package consumergroup

import (
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// A priority belongs to a queue's binding to a topic. The queue package decides the order of grants from it.

const (
	maxPriority = 255
	// scanWait bounds how long lower priorities wait for one scan of a higher one.
	scanWait = time.Second
)

func checkPriorities(mode arusv1.GroupMode, bindings []Binding) error {
	for _, b := range bindings {
		switch {
		case b.Priority == nil || *b.Priority == 0:
		case mode == arusv1.GroupMode_GROUP_MODE_STREAM:
			return errs.InvalidRequest.New("only a queue group has priorities; a stream group reads all of its topics side by side")
		case *b.Priority < 0 || *b.Priority > maxPriority:
			return errs.InvalidRequest.New("the priority of topic %q must be from 0 to %d, not %d", b.Topic, maxPriority, *b.Priority)
		}
	}
	return nil
}

// setPriority applies the priority that a binding asks for, if any, to a topic that the group is bound to.
func (g *group) setPriority(b Binding) {
	if b.Priority == nil {
		return
	}
	binding := g.binding(b.Topic)
	binding.Priority = *b.Priority
	for _, p := range g.topics[binding.TopicId] {
		if p.window != nil {
			p.window.SetPriority(binding.Priority)
		}
	}
}

// beginQueueScan starts a scan for a window's records or their keys.
//
// A window has only the records that it has scanned. So when a queue starts to read, the scan that happens to report first
// would fill the members with its records. To prevent that, the first scan of a partition with a priority reports even
// if it finds nothing, and lower priorities wait for it.
func (s *step) beginQueueScan(p *partition, scan Scan) {
	scan.Wait = p.reading || p.binding.Priority == 0
	if !scan.Wait {
		p.window.AwaitRecords(s.now.Add(scanWait))
	}
	s.beginScan(p, scan)
}

// awaitBacklog makes lower priorities wait for a partition's next scan too, if its last one left a backlog unread. They do
// not wait if that backlog might be of no use to the members, because the window is full or its keys are blocked.
func (s *step) awaitBacklog(p *partition, c Scanned) {
	w := p.window
	if c.Full && p.binding.Priority > 0 && w.Room(p.group.unsettledLimit()) > 0 && w.Backlog().GetBlocked() == 0 {
		p.reading = false
		w.AwaitRecords(s.now.Add(scanWait))
	}
}
