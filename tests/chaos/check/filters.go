package check

import "github.com/arusmq/arus/tests/chaos/history"

// A handling identifies a record as one group sees it. The value is enough, since values are unique even across a topic
// that is deleted and recreated.
type handling struct{ group, value string }

func isHandling(e *history.Event) bool { return e.Op == history.Handled || e.Op == history.GaveUp }

// checkFilters checks that a group gets only the records that match its filter. By the time that the group shows no
// lag, it must have had every matching record, and had it again if a seek went back over it. For a topic that was
// deleted and recreated, that holds from the new topic's first record.
func (c *checker) checkFilters() {
	published := map[string][]*history.Event{} // by topic id
	lastHandled := map[handling]int{}          // the line on which each record was last handled
	for e := range c.all {
		switch {
		case e.Op == history.Published && history.Chosen(e.Route):
			published[e.TopicID] = append(published[e.TopicID], e)
		case isHandling(e):
			lastHandled[handling{e.Group, e.Value}] = e.Line
			if !history.Chosen(e.Route) {
				c.report(Unmatched, e, "%s gets %s, whose route is %q", e.Group, e.Value, e.Route)
			}
		case e.Op == history.CaughtUp:
			for _, record := range published[e.TopicID] {
				c.checkHandled(e, record, lastHandled[handling{e.Group, record.Value}])
			}
		}
	}
}

// checkHandled checks that a group which has caught up has handled one matching record. lastHandled is the line on
// which it last did so, or 0 if it never did.
func (c *checker) checkHandled(caughtUp, record *history.Event, lastHandled int) {
	seeks := c.seeks[groupPartition{caughtUp.Group, record.Partition}]
	dueFrom := lastSeekBackOver(seeks, record.Offset)
	switch {
	case lastHandled > dueFrom, mayBeSkipped(seeks, record.Offset, dueFrom):
	case lastHandled == 0:
		c.report(Missed, caughtUp, "%s shows no lag, and never got %s at %v", caughtUp.Group, record.Value, spotOf(record))
	default:
		c.report(SeekIgnored, caughtUp, "%s did not get %v again after the seek on line %d", caughtUp.Group, spotOf(record), dueFrom)
	}
}

// checkBindings checks that a group's bindings are what the operator last set, whatever has happened to its members and
// its topic. A record that is sent after an unbinding must not reach the group.
func (c *checker) checkBindings() {
	bindings := map[string]string{} // by group
	unbound := map[string]int{}     // the line of each group's unbinding
	sent := map[string]int{}        // the line on which each value was sent
	for e := range c.all {
		switch {
		case e.Op == history.Bound:
			bindings[e.Group] = e.Topic + ":" + history.Filter
		case e.Op == history.Unbound:
			bindings[e.Group] = ""
			unbound[e.Group] = e.Line
		case e.Op == history.Publishing:
			sent[e.Value] = e.Line
		case e.Op == history.Bindings && e.Text != bindings[e.Group]:
			c.report(BindingChanged, e, "%s shows the bindings %q, and not %q", e.Group, e.Text, bindings[e.Group])
		case isHandling(e) && unbound[e.Group] != 0 && sent[e.Value] > unbound[e.Group]:
			c.report(AfterUnbinding, e, "%s gets %s, which was sent after the unbinding on line %d", e.Group, e.Value, unbound[e.Group])
		}
	}
}
