package telemetry

import (
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
)

// maxSubjects is how many topics, groups or topic-group pairs get a series of their own in one metric. The rest share
// one overflow series.
const maxSubjects = 2000

// A quantity is a metric whose value is read at each collection. In OpenTelemetry's terms, it is an observable
// instrument.
type quantity struct {
	kind             kind
	name, unit, help string
}

type kind int

const (
	counter kind = iota
	gauge
	worst // a gauge whose values combine to their greatest, and not their sum
)

var quantities []*quantity

func define(k kind, name, unit, help string) *quantity {
	q := &quantity{k, name, unit, help}
	quantities = append(quantities, q)
	return q
}

var (
	producedRecords  = define(counter, "arus.produce.records", "{message}", "Records stored for this broker's producers.")
	producedBytes    = define(counter, "arus.produce.bytes", "By", "Size of the batches stored for this broker's producers.")
	deliveredRecords = define(counter, "arus.deliver.records", "{message}", "Records sent to this broker's consumers.")
	deliveredBytes   = define(counter, "arus.deliver.bytes", "By", "Size of the batches sent to this broker's consumers.")

	cleaningRead     = define(counter, "arus.cleaner.read.bytes", "By", "What this broker has read to compact and to erase.")
	cleaningWritten  = define(counter, "arus.cleaner.written.bytes", "By", "What this broker has written to compact and to erase.")
	compactedRecords = define(counter, "arus.cleaner.compacted.records", "{message}", "Records that compaction has removed from this broker's replicas.")
	erasedRecords    = define(counter, "arus.cleaner.erased.records", "{message}", "Records that erasure has removed from this broker's replicas.")

	releasedRecords = define(counter, "arus.schedule.released.records", "{message}", "Scheduled records that this broker has appended when they were due.")

	connections     = define(gauge, "arus.connections", "{connection}", "Clients' open connections.")
	connectionLimit = define(gauge, "arus.connection.limit", "{connection}", "The most connections that the broker takes.")
	waitingRequests = define(gauge, "arus.requests.waiting", "{request}", "Requests whose callers wait on this broker for a reply.")
	openFiles       = define(gauge, "process.unix.file_descriptor.count", "{file_descriptor}", "Open files and sockets.")
	openFileLimit   = define(gauge, "arus.file_descriptor.limit", "{file_descriptor}", "The most that the process may open.")
	diskFree        = define(gauge, "arus.disk.free", "By", "Free space on the data folder's disk.")
	diskReserve     = define(gauge, "arus.disk.reserve", "By", "Free space below which records are refused.")
	diskUsed        = define(gauge, "arus.disk.used", "By", "Size of this broker's replicas.")
	replicas        = define(gauge, "arus.replicas", "{partition}", "Partitions that this broker has a replica of.")
	leaders         = define(gauge, "arus.leaders", "{partition}", "Partitions that this broker leads.")
	catalogStale    = define(gauge, "arus.catalog.stale", "{broker}", "1 if this broker cannot confirm its catalog, and so refuses calls about topics, else 0.")
	coordinating    = define(gauge, "arus.coordinator", "{broker}", "1 if this broker coordinates the groups, else 0.")

	brokers    = define(gauge, "arus.cluster.brokers", "{broker}", "The cluster's brokers, as this one sees them.")
	partitions = define(gauge, "arus.cluster.partitions", "{partition}", "The cluster's partitions, as this broker sees them.")

	topicSize    = define(gauge, "arus.topic.size", "By", "Size of one copy of a topic.")
	topicRecords = define(gauge, "arus.topic.records", "{message}", "Records that a topic keeps, with those that were compacted, erased or aborted.")
	uncompacted  = define(gauge, "arus.topic.uncompacted.size", "By", "The part of a compacted topic's size that has yet to be compacted.")
	heldRecords  = define(gauge, "arus.topic.held.records", "{message}", "Records that a topic keeps only because a group has yet to settle them.")
	heldBackAge  = define(worst, "arus.topic.open_transaction.age", "s", "How long a topic's oldest open transaction has held its readers back.")
	scheduled    = define(gauge, "arus.topic.scheduled.records", "{message}", "Records that wait to be appended to a topic.")
	overdue      = define(worst, "arus.topic.scheduled.lateness", "s", "How long ago the first of them was due, or 0 if it is not due yet.")
	missingTopic = define(worst, "arus.group.missing_topic", "{topic}", "1 while a group is bound to a topic that was deleted.")
	lagRecords   = define(gauge, "arus.group.lag.records", "{message}", "Records that a group has yet to commit or acknowledge.")
	lagTime      = define(worst, "arus.group.lag.age", "s", "Age of the oldest such record.")
	waitingAtCut = define(gauge, "arus.group.waiting_at_cut", "{partition}", "Partitions whose records wait for a group to finish those from before the topic grew.")
	members      = define(gauge, "arus.group.members", "{member}", "A group's connected members.")
	retries      = define(counter, "arus.group.retries", "{message}", "Failed attempts after which a record is due again.")
	givenUp      = define(counter, "arus.group.given_up", "{message}", "Records that became dead letters.")
	expired      = define(counter, "arus.group.expired", "{message}", "Those of them that outlived their time to live.")
	losses       = define(counter, "arus.group.losses", "{member}", "Members of a stream group that were lost with uncommitted records.")
	deadLetters  = define(gauge, "arus.group.dead_letters", "{message}", "Dead letters that a group holds.")
	priority     = define(worst, "arus.queue.priority", "{priority}", "The priority of a queue's topic, unless that is 0.")
	queueDepth   = define(gauge, "arus.queue.records", "{message}", "A queue's unsettled records.")

	producerNames     = define(gauge, "arus.transaction.producers", "{producer}", "Producers' names that the coordinator remembers.")
	openTransactions  = define(gauge, "arus.transactions.open", "{transaction}", "Transactions that are open.")
	endedTransactions = define(counter, "arus.transactions.ended", "{transaction}", "Transactions that have committed, were aborted or timed out.")
)

// A subject is the topic, the group or the pair of them that a series describes. The zero value stands for the broker.
type subject struct {
	topic, group string
	others       bool
}

var overflow = subject{others: true}

type series struct {
	family
	subject
}

// A family is the series that differ only in their subjects.
type family struct {
	*quantity
	state string
}

// figures are the values of quantities at one time.
type figures struct {
	values   map[series]float64
	subjects map[family]int
}

func newFigures() *figures { return &figures{map[series]float64{}, map[family]int{}} }

// set records the value of a quantity that describes the broker itself.
func (f *figures) set(q *quantity, value int64) { f.add(q, subject{}, "", float64(value)) }

// add combines a value with any that its series already has. The first maxSubjects subjects of a family get their own
// series, and later ones share the overflow series.
func (f *figures) add(q *quantity, of subject, state string, value float64) {
	s := series{family{q, state}, of}
	if _, named := f.values[s]; !named && of != overflow {
		if f.subjects[s.family] == maxSubjects {
			s.subject = overflow
		} else {
			f.subjects[s.family]++
		}
	}
	if q.kind == worst {
		f.values[s] = max(f.values[s], value)
	} else {
		f.values[s] += value
	}
}

func (s series) attributes() (all []attribute.KeyValue) {
	if s.subject != (subject{}) {
		all = append(all, semconv.MessagingSystemKey.String("arus"))
	}
	if s.topic != "" {
		all = append(all, semconv.MessagingDestinationName(s.topic))
	}
	if s.group != "" {
		all = append(all, semconv.MessagingConsumerGroupName(s.group))
	}
	if s.others {
		all = append(all, attribute.Bool("otel.metric.overflow", true))
	}
	if s.state != "" {
		all = append(all, attribute.String("state", s.state))
	}
	return all
}
