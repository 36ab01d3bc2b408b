package check

import "github.com/arusmq/arus/tests/chaos/history"

// A handling names a record in a group. Values are unique, even across topics of one name.
type handling struct{ group, value string }

func isHandling(e *history.Event) bool { return e.Op == history.Handled || e.Op == history.GaveUp }

// checkFilters wants a group to get only the records that its filter chooses. By the time that it shows
// no lag, it must have had each of them, and had it again if a seek went back over it.
// That holds from the start of a topic that was made again.
func (c *checker) checkFilters() {
	published := map[string][]*history.Event{} // by topic id
	lastHandled := map[handling]int{}          // the line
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

// checkHandled checks one chosen record of a group that has caught up. lastHandled is 0 if the group never had it.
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

// checkBindings wants a group's bindings to be what the operator last made them, whatever its members
// and its topic have been through. A record that is sent after an unbinding must not reach the group.
func (c *checker) checkBindings() {
	bindings := map[string]string{} // by group
	unbound := map[string]int{}     // the line, by group
	sent := map[string]int{}        // the line, by value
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
