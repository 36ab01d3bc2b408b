package differential

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The first versions that follow KIP-890.
const firstKIP890Produce, firstKIP890TxnOffsetCommit, firstKIP890EndTxn = 12, 5, 5

const readUncommitted, readCommitted = 0, 1

// A transactor is a transactional producer.
type transactor struct {
	*session
	name, topic string
	id          int64
	epoch       int16
	sequence    int32 // in partition 0
}

// newTransactor gives a transactional id a new holder, which writes to partition 0 of a topic.
func (s *session) newTransactor(short, topic string) *transactor {
	x := &transactor{session: s, name: s.name(short), topic: topic, id: -1, epoch: -1}
	await(s.newest(), findCoordinatorRequest(transactionCoordinator, x.name), coordinatorFound)
	x.init("a new holder", 60_000)
	return x
}

// ask repeats a request while Kafka is not ready for it, and then waits until any markers are written.
func (x *transactor) ask(step string, req kmsg.Request) kmsg.Response {
	x.t.Helper()
	res := await(x.session, req, func(res kmsg.Response) bool {
		return !slices.ContainsFunc(errorsIn(newNormalizer("-").response(res).(fields)), func(name string) bool {
			return slices.Contains([]string{"CONCURRENT_TRANSACTIONS", "COORDINATOR_LOAD_IN_PROGRESS", "NOT_COORDINATOR"}, name)
		})
	})
	x.record(step, res, true)
	x.awaitState(func(state string) bool { return !strings.HasPrefix(state, "Prepare") })
	return res
}

func (x *transactor) awaitState(wanted func(string) bool) {
	await(x.session, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}}, func(res *kmsg.DescribeTransactionsResponse) bool {
		return wanted(res.TransactionStates[0].State)
	})
}

// init claims the transactor's id and epoch, if it has any and the version has room for them.
func (x *transactor) init(step string, timeoutMs int32) {
	req := &kmsg.InitProducerIDRequest{TransactionalID: &x.name, TransactionTimeoutMillis: timeoutMs, ProducerID: x.id, ProducerEpoch: x.epoch}
	if res := x.ask(step, req).(*kmsg.InitProducerIDResponse); res.ErrorCode == 0 {
		x.id, x.epoch, x.sequence = res.ProducerID, res.ProducerEpoch, 0
	}
}

func (x *transactor) add(step string, topics ...kmsg.AddPartitionsToTxnRequestTopic) {
	if len(topics) == 0 {
		topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: x.topic, Partitions: []int32{0}}}
	}
	x.ask(step, &kmsg.AddPartitionsToTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Topics: topics})
}

// send produces a record whose value is the step.
func (x *transactor) send(step string) {
	const transactional = 1 << 4
	b := batchOf(step)
	b.Attributes, b.ProducerID, b.ProducerEpoch, b.FirstSequence = transactional, x.id, x.epoch, x.sequence
	req := produceRequest(x.topic, 0, seal(b))
	req.TransactionID = &x.name
	if x.ask(step, req).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode == 0 {
		x.sequence++
	}
}

func (x *transactor) write(step string) {
	if x.version(kmsg.Produce) < firstKIP890Produce {
		x.add(step)
	}
	x.send(step)
}

func (x *transactor) end(step string, commit bool) {
	req := &kmsg.EndTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: commit}
	if res := x.ask(step, req).(*kmsg.EndTxnResponse); res.ErrorCode == 0 && res.Version >= firstKIP890EndTxn {
		x.id, x.epoch, x.sequence = res.ProducerID, res.ProducerEpoch, 0
	}
}

func (x *transactor) addGroup(step, group string) {
	x.ask(step, &kmsg.AddOffsetsToTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group})
}

func (x *transactor) sendOffset(step string, m member, partition int32, offset int64) {
	x.ask(step, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: m.group, MemberID: m.id, Generation: m.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: x.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: &step},
		}}},
	})
}

func (x *transactor) commitOffset(step string, m member, offset int64) {
	if x.version(kmsg.TxnOffsetCommit) < firstKIP890TxnOffsetCommit {
		x.addGroup(step, m.group)
	}
	x.sendOffset(step, m, 0, offset)
}

func (x *transactor) describe(step string) {
	x.ask(step, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}})
	x.ignore("StartTimestamp")
}

// read reads partition 0, and asks for its end, at each isolation level.
func (x *transactor) read(step string) {
	for _, level := range []int8{readUncommitted, readCommitted} {
		fetch, end := fetchRequest(x.topic, 0, 0), listOffsetsRequest(x.topic, 0, latest)
		fetch.IsolationLevel, end.IsolationLevel = level, level
		x.ask(fmt.Sprint(step, ", at isolation level ", level), fetch)
		x.ask(fmt.Sprint(step, ", at isolation level ", level), end)
	}
}

func transactions(s *session) {
	x := s.newTransactor("x", s.topic("t", 2))
	x.describe("a new producer")
	x.end("a commit with no transaction", true)
	x.write("committed")
	x.describe("an open transaction")
	x.read("an open transaction")
	for _, level := range []int8{readUncommitted, readCommitted} {
		search := listOffsetsRequest(x.topic, 0, baseTime)
		search.IsolationLevel = level
		x.ask(fmt.Sprint("a time in an open transaction, at isolation level ", level), search)
	}
	before := *x
	x.end("a commit", true)
	x.describe("after a commit")
	before.end("a repeated commit", true)
	before.end("an abort of what is committed", false)
	x.end("a commit after a commit", true)

	x.write("aborted")
	s.store(x.topic, 0, batchOf("plain"))
	x.read("behind an open transaction")
	before = *x
	x.end("an abort", false)
	x.describe("after an abort")
	before.end("a repeated abort", false)
	before.end("a commit of what is aborted", true)
	before.send("a late batch")
	x.read("after an abort")
	x.end("an abort with no transaction", false)

	x.add("missing partitions", kmsg.AddPartitionsToTxnRequestTopic{Topic: x.topic, Partitions: []int32{1, 2}},
		kmsg.AddPartitionsToTxnRequestTopic{Topic: s.name("missing"), Partitions: []int32{0}})
	x.send("a batch whose partition was not added")
	x.end("the last abort", false)
}

func fencing(s *session) {
	s.awaitCoordinator()
	x, group := s.newTransactor("x", s.topic("t", 1)), outsider(s.name("g"))
	tryAll := func(step string, x transactor) {
		x.add(step)
		x.send(step)
		x.addGroup(step, group.group)
		x.sendOffset(step, group, 0, 1)
		x.end(step, true)
	}
	wrongID, unknown := *x, *x
	wrongID.id, unknown.name = x.id+1000, s.name("unknown")
	tryAll("a wrong id", wrongID)
	tryAll("an unknown transactional id", unknown)
	unknown.describe("an unknown transactional id")
	unknown.init("a timeout of 0", 0)
	unknown.init("a timeout of an hour", 3_600_000)
	unknown.init("a claim to an unknown transactional id", 60_000)

	before := *x
	x.init("a claim by the holder", 60_000)
	before.init("a repeated claim", 60_000)
	x = &before
	x.write("abandoned")
	next := s.newTransactor("x", x.topic)
	s.ignore("ProducerEpoch") // Kafka uses one up to abort the open transaction.
	tryAll("a fenced producer", *x)
	next.read("after fencing")
	x.init("a claim by a fenced producer", 60_000)
	s.ignore("ProducerEpoch")
}

func transactionTimeout(s *session) {
	x := s.newTransactor("x", s.topic("t", 1))
	x.init("a short timeout", 100)
	x.add("a transaction that times out")
	x.awaitState(func(state string) bool { return state == "CompleteAbort" })
	x.describe("after a timeout")
	x.add("after a timeout")
	x.send("after a timeout")
	x.end("a commit after a timeout", true)
	before := *x
	before.end("an abort after a timeout", false)
	x.init("a claim after a timeout", 60_000)
	x.describe("after that claim")
}

func transactionalOffsets(s *session) {
	s.awaitCoordinator()
	topic, group := s.topic("t", 2), outsider(s.name("g"))
	s.store(topic, 0, batchOf("a", "b", "c", "d", "e", "f", "g", "h"))
	x, y := s.newTransactor("x", topic), s.newTransactor("y", topic)
	fetch := func(step string) {
		for _, req := range []*kmsg.OffsetFetchRequest{offsetsRequest(group.group, topic, 0, 1), offsetsRequest(group.group, "")} {
			if req.Topics == nil && s.version(kmsg.OffsetFetch) < 2 { // It cannot ask for all.
				continue
			}
			s.ask(step, req)
			req.RequireStable = true
			s.ask(step+", if stable", req)
		}
	}
	x.commitOffset("first", group, 1)
	x.commitOffset("again", group, 2)
	x.sendOffset("a missing partition", group, 2, 1)
	fetch("a pending offset")
	x.end("a commit", true)
	fetch("a committed offset")
	x.commitOffset("aborted", group, 3)
	fetch("a pending offset after a committed one")
	x.end("an abort", false)
	fetch("an aborted offset")

	x.commitOffset("overtaken", group, 5)
	s.ask("a plain commit after a pending one", group.commit(topic, 0, 4))
	fetch("a plain commit after a pending one")
	x.end("a commit", true)
	fetch("a transaction that a plain commit has overtaken")

	x.commitOffset("earlier", group, 7)
	y.commitOffset("later", group, 6)
	y.end("a commit", true)
	x.end("a commit", true)
	fetch("two transactions that end in the other order")

	x.commitOffset("a member of a missing group", member{group: s.name("missing"), id: s.name("nobody"), generation: 1}, 1)
	m := s.newMember(s.name("members"), topic)
	m = m.joined(s.ask("the first member", m.join(topic)))
	x.commitOffset("a member with no assignment yet", m, 1)
	x.commitOffset("another generation", m.inGeneration(m.generation+1), 1)
	x.commitOffset("an unknown member", m.withID(s.name("nobody")), 1)
	x.commitOffset("no member, in a group that has one", outsider(m.group), 1)
	x.end("an abort", false)
	x.sendOffset("a group that was not added", group, 0, 1)
	x.end("the last abort", false)
}

func listTransactions(s *session) {
	topic := s.topic("t", 1)
	open := s.newTransactor("open", topic)
	idle := s.newTransactor("idle", topic)
	open.write("a")
	list := func(step string, change func(*kmsg.ListTransactionsRequest)) {
		req := kmsg.NewPtrListTransactionsRequest()
		req.ProducerIDFilters = []int64{open.id, idle.id} // Other scripts have producers too.
		change(req)
		s.ask(step, req)
	}
	type request = kmsg.ListTransactionsRequest
	list("by id", func(*request) {})
	list("by state", func(r *request) { r.StateFilters = []string{"Ongoing", "Dead", "ongoing"} })
	list("by an unknown state", func(r *request) { r.StateFilters = []string{"Busy"} })
	list("by duration", func(r *request) { r.ProducerIDFilters, r.DurationFilterMillis = []int64{open.id}, 3_600_000 })
	list("by pattern", func(r *request) { r.TransactionalIDPattern = new(".*-op.n") })
	list("by a pattern that matches only a part", func(r *request) { r.TransactionalIDPattern = new("open") })
	list("by a wrong pattern", func(r *request) { r.TransactionalIDPattern = new("(") })
	open.end("an abort", false)
}
