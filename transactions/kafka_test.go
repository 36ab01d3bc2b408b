package transactions

import (
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

type kafkaID = stored.KafkaProducerID

var fenced, wrongState = errs.ProducerFenced.Error(), errs.TransactionEnded.Error()

func (w *world) openKafka(claimed *kafkaID, want string) *kafkaID {
	w.t.Helper()
	opened := new(kafkaID)
	w.expect(OpenKafka{Name: "p", Claimed: claimed, NewID: 7, Opened: opened}, want)
	return opened
}

func addKafka(id *kafkaID, sender *stored.KafkaSender) AddKafka {
	return AddKafka{Name: "p", Claimed: id, Logs: []string{"t/0"}, Sender: sender, Transaction: new(*arusv1.Transaction)}
}

// endKafka ends a transaction as in KIP-890, and returns the id for the next.
func (w *world) endKafka(id *kafkaID, commit bool, want string) *kafkaID {
	w.t.Helper()
	next := new(kafkaID)
	w.expect(EndKafka{Name: "p", Claimed: id, Commit: commit, NewEpoch: true, Next: next}, want)
	return next
}

func (w *world) finishKafka() {
	w.t.Helper()
	w.expect(Finish{w.m.producers["p"].Ending.GetTransaction()}, "")
}

func TestARepeatedEndTxnLearnsTheNextEpochUntilThatIsUsed(t *testing.T) {
	w := newWorld(t)
	first := w.openKafka(nil, "")
	w.expect(addKafka(first, nil), "")
	second := w.endKafka(first, true, "commit 1 in [t/0] []")
	w.failOver("commit 1 in [t/0] []")
	equal(t, sameKafkaID(w.endKafka(first, true, ""), second), true)
	w.endKafka(first, false, wrongState)
	w.expect(addKafka(first, nil), fenced)
	w.finishKafka()
	w.expect(addKafka(second, nil), "")
	w.endKafka(first, true, fenced)
	w.openKafka(first, fenced)
}

func TestAProducerGetsANewIDAfterItsLastEpoch(t *testing.T) {
	w := newWorld(t)
	w.openKafka(nil, "")
	last := &kafkaID{Id: 7, Epoch: lastKafkaEpoch}
	w.m.producers["p"].Kafka.Current = last
	w.expect(addKafka(last, nil), "")
	next := w.endKafka(last, true, "commit 1 in [t/0] []")
	equal(t, sameKafkaID(next, &kafkaID{Id: 8 | KafkaIDBit}), true)
	w.finishKafka()
	w.failOver("")
	equal(t, sameKafkaID(w.endKafka(last, true, ""), next), true)
	equal(t, sameKafkaID(w.openKafka(last, ""), next), true)
	w.expect(addKafka(last, nil), fenced)
	w.expect(addKafka(next, nil), "")
	w.expect(addKafka(last, nil), errs.UnknownProducer.Error())
}

func TestTheHoldersOfBothProtocolsFenceEachOther(t *testing.T) {
	w := newWorld(t)
	kafka := w.openKafka(nil, "")
	w.expect(addKafka(kafka, nil), "")
	native := w.open("p", "abort 1 in [t/0] []")
	equal(t, w.m.producers["p"].Ending.GetTakesOffset(), true)
	w.finishKafka()
	w.expect(addKafka(kafka, nil), fenced)
	w.endKafka(kafka, false, fenced)
	w.openKafka(kafka, fenced)

	w.expect(AddPartition{native, "t/0"}, "")
	w.openKafka(nil, "abort 1 in [t/0] []")
	equal(t, w.m.producers["p"].Ending.GetTakesOffset(), false)
	w.end(native, true, fenced)
}

func TestTheBrokersAbortEndsAKafkaEpochButNotTheHold(t *testing.T) {
	w := newWorld(t)
	first := w.openKafka(nil, "")
	w.expect(addKafka(first, nil), "")
	w.now = w.now.Add(time.Minute)
	w.expect(Tick{}, "abort 1 in [t/0] []")
	w.finishKafka()
	w.expect(addKafka(first, nil), fenced)
	w.endKafka(first, true, fenced)
	second := w.endKafka(first, false, "")
	w.expect(addKafka(second, nil), "")
	w.expect(ForceAbort{Name: "p", Aborted: new(Status)}, "abort 2 in [t/0] []")
	w.endKafka(second, true, fenced)

	w.openKafka(nil, "")
	w.openKafka(second, fenced)
	w.endKafka(second, false, fenced)
}

func TestAnEndTxnWithNoEpochMustComeAfterTheLatestAddition(t *testing.T) {
	w := newWorld(t)
	id := w.openKafka(nil, "")
	delayed := addKafka(id, &stored.KafkaSender{Connection: 1, Request: 2, ConnectedUs: 100, TimeUs: 120})
	w.expect(delayed, "")
	w.expect(addKafka(id, &stored.KafkaSender{Connection: 1, Request: 5, ConnectedUs: 100, TimeUs: 200}), "")
	w.expect(delayed, "")
	w.failOver("")
	end := func(sender *stored.KafkaSender) EndKafka {
		return EndKafka{Name: "p", Claimed: id, Commit: true, Sender: sender, Next: new(kafkaID)}
	}
	// The first was held up between two brokers, and the second on a connection that the client had given up.
	w.expect(end(&stored.KafkaSender{Connection: 1, Request: 3, ConnectedUs: 100, TimeUs: 150}), errs.StaleEpoch.Error())
	w.expect(end(&stored.KafkaSender{Connection: 2, Request: 9, ConnectedUs: 150, TimeUs: 300}), errs.StaleEpoch.Error())
	w.expect(end(&stored.KafkaSender{Connection: 3, Request: 1, ConnectedUs: 250, TimeUs: 300}), "commit 1 in [t/0] []")
}
