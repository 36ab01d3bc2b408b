package history

import "strings"

// The admin operations (seeks, redrives, rejections, unbinding, recreating a topic and adding partitions) have topics
// and groups of their own. So the rules for the main workload need no exception for a position that moves back.
const (
	Events = "events" // a topic that is kept for ever
	Remade = "remade" // a topic that is deleted and made again

	// Filter is the route pattern of every binding to those topics.
	Filter = "eu.*"
)

// Routes are those that records are published with.
var Routes = []string{"eu.paid", "eu.new", "eu.paid", "eu.fr.paid", "eu", "us.paid", ""}

// Chosen reports whether Filter matches a route. It does not use the broker's matcher, because it is there to check
// that matcher.
func Chosen(route string) bool {
	word, ok := strings.CutPrefix(route, "eu.")
	return ok && !strings.Contains(word, ".")
}

// What is published to the operations' topics, and what their groups do with it.
const (
	Publishing Op = "publishing" // Topic, Value
	Published  Op = "published"  // a record, Route, TopicID
	Handled    Op = "handled"    // Group, a record, Route, IsRedriven: a handler is about to succeed
	GaveUp     Op = "gave-up"    // as Handled, but the handler is about to reject or fail the record, as it will every time
	CaughtUp   Op = "caught-up"  // Group, TopicID: it shows no lag, and nothing more is being published
)

// What the operator does and is shown. A call with no event for its result, such as a Seeking with no Sought, might
// take effect at any later time.
const (
	Bound     Op = "bound"     // Group, Topic: it is created, with one binding that has Filter
	Unbound   Op = "unbound"   // Group: that binding is removed
	Bindings  Op = "bindings"  // Group, and as Text each binding that it shows, as topic:pattern
	Seeking   Op = "seeking"   // ID, Group, Partition, Offset
	Sought    Op = "sought"    // ID, as Offset where the group was before, and as Text Forward if the seek was forward
	Committed Op = "committed" // Group, Partition, Offset: asked for after the last seek returned
	Redriving Op = "redriving" // Group, Value, and as ID the dead letter's offset
	Redriven  Op = "redriven"  // the same
	Remains   Op = "remains"   // the same, for a dead letter that is listed at the end
	Grown     Op = "grown"     // Topic, and as Count its partitions
	Counted   Op = "counted"   // Topic, and as Count the partitions that a broker shows after that
	ReadAll   Op = "read-all"  // Topic, and as Count the records of a read to its end, begun after all were published
)

// Forward marks a seek that only skips records, and so repeats none.
const Forward = "forward"

// What happens to the data folder of a broker, which is the event's Who.
const (
	Restored Op = "restored"  // a copy from before its last start is put back
	SetAside Op = "set-aside" // Text: the folder to which it moved its data, taking that for an old copy
	Damaged  Op = "damaged"
	Emptied  Op = "emptied"
)
