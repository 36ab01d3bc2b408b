package check

import "github.com/arusmq/arus/tests/chaos/history"

// A log is a partition's contents, put together from every observation in the history. Retention might have trimmed its
// first records by the end of the run.
type log struct {
	start   int64            // the start offset at the end of the run
	end     int64            // the end offset at the end of the run
	records []*history.Event // the first observation of each offset; nil if there was none
}

func (c *checker) log(p place) *log {
	if c.logs[p] == nil {
		c.logs[p] = new(log)
	}
	return c.logs[p]
}

// checkLogs checks that all observations of a record agree with each other and with its producer's result.
func (c *checker) checkLogs() {
	c.logs = map[place]*log{}
	sends, refusals := map[string]*history.Event{}, map[string]*history.Event{}
	found, kept := map[string]*history.Event{}, map[spot]string{}
	for e := range c.all {
		switch e.Op {
		case history.Send:
			sends[e.Value] = e
		case history.Refused:
			refusals[e.Value] = e
		case history.Start:
			l := c.log(placeOf(e))
			l.start, l.end = e.Offset, e.Offset
		case history.Kept:
			c.log(placeOf(e)).end, kept[spotOf(e)] = e.Offset+1, e.Value
			fallthrough
		case history.Stored, history.Delivered, history.Acquired, history.Processed, history.Failed, history.Read, history.Polled, history.DeadLetter:
			c.see(e, sends[e.Value], found)
		}
	}
	for value, refusal := range refusals {
		if e := found[value]; e != nil {
			c.report(RefusedAppears, e, "%s is at %v, but line %d says: %s", value, spotOf(e), refusal.Line, refusal.Text)
		}
	}
	for e := range c.all {
		// Trimmed records are skipped here. checkWork checks that their group finished them.
		if e.Op == history.Stored && e.Offset >= c.log(placeOf(e)).start && kept[spotOf(e)] != e.Value {
			c.report(Lost, e, "%s was stored at %v, which in the end has %q", e.Value, spotOf(e), kept[spotOf(e)])
		}
	}
	c.checkKeyOrder()
}

func (c *checker) see(e, send *history.Event, found map[string]*history.Event) {
	if send == nil || send.Topic != e.Topic || e.Op != history.Stored && e.Key != send.Key {
		c.report(Invented, e, "%q with the key %q is at %v", e.Value, e.Key, spotOf(e))
		return
	}
	e.Key = send.Key
	l := c.log(placeOf(e))
	for int64(len(l.records)) <= e.Offset {
		l.records = append(l.records, nil)
	}
	if first := l.records[e.Offset]; first != nil {
		if first.Value != e.Value {
			c.report(TwoValues, e, "%v has %s, and on line %d it had %s", spotOf(e), e.Value, first.Line, first.Value)
		}
		return
	}
	if first := found[e.Value]; first != nil {
		c.report(Duplicate, e, "%s is at %v, and on line %d at %v", e.Value, spotOf(e), first.Line, spotOf(first))
	}
	l.records[e.Offset], found[e.Value] = e, e
}

// checkKeyOrder checks that each key stays in one partition, and that a producer's acknowledged records of a key are
// stored in the order sent. Records of unknown outcome are exempt, because their batch might still be on its way when
// the producer gives up.
func (c *checker) checkKeyOrder() {
	type key struct{ producer, topic, key string }
	receipts, latest := map[string]*history.Event{}, map[key]*history.Event{}
	for e := range c.all {
		if e.Op == history.Stored {
			receipts[e.Value] = e
		}
	}
	for send := range c.all {
		e := receipts[send.Value]
		if send.Op != history.Send || e == nil {
			continue
		}
		anyone, own := key{"", send.Topic, send.Key}, key{send.Who, send.Topic, send.Key}
		if before := latest[anyone]; before != nil && before.Partition != e.Partition {
			c.report(KeyOrder, e, "%s is in %v, and on line %d in %v", send.Key, placeOf(e), before.Line, placeOf(before))
		} else if before := latest[own]; before != nil && before.Offset > e.Offset {
			c.report(KeyOrder, e, "%s is at %v, ahead of %s at %d", e.Value, spotOf(e), before.Value, before.Offset)
		}
		latest[anyone], latest[own] = e, e
	}
}
