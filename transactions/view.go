package transactions

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// A Status is a producer and its current transaction.
type Status struct {
	// TransactionStatus lacks its topics, because the machine does not know their names.
	*arusv1.TransactionStatus
	// Logs are those of the transaction's partitions.
	Logs []string
	// KafkaProducer is nil unless one of Kafka's clients holds the name. KafkaState is Kafka's name for the state.
	KafkaProducer *stored.KafkaProducerID
	KafkaState    string
}

func (p *producer) status() Status {
	status := &arusv1.TransactionStatus{
		Transaction: p.Current, State: p.state(), Timeout: durationpb.New(p.timeout()), Groups: p.participantsOf(kindGroup),
		CheckpointBytes: int32(len(p.checkpoint)), LastUsedTime: timestamppb.New(time.UnixMilli(p.LastUsedMs)),
	}
	if p.Ending != nil {
		status.Transaction = p.Ending.GetTransaction()
	}
	if len(p.participants) > 0 {
		status.StartTime = timestamppb.New(time.UnixMilli(p.StartedMs))
	}
	return Status{status, p.participantsOf(kindLog), p.Kafka.GetCurrent(), p.kafkaState()}
}

func (p *producer) state() arusv1.TransactionState {
	switch {
	case p.Ending.GetCommit():
		return arusv1.TransactionState_TRANSACTION_STATE_COMMITTING
	case p.Ending != nil:
		return arusv1.TransactionState_TRANSACTION_STATE_ABORTING
	case p.isOpen():
		return arusv1.TransactionState_TRANSACTION_STATE_OPEN
	}
	return arusv1.TransactionState_TRANSACTION_STATE_IDLE
}

// A page ends at either of these.
const (
	pageProducers    = 1000
	pageParticipants = 100_000
)

// List returns a page of the producers that a request asks for, and the token of the next page.
func (m *Machine) List(req *arusv1.ListTransactionsRequest) (page []Status, nextToken string) {
	var wanted []string
	for name, p := range m.producers {
		chosen := req.GetProducer() == "" || req.GetProducer() == name
		if chosen && name > req.GetPageToken() && (req.GetWithIdle() || len(p.participants) > 0) {
			wanted = append(wanted, name)
		}
	}
	slices.Sort(wanted)
	participants := 0
	for i, name := range wanted {
		if i == pageProducers || participants >= pageParticipants {
			return page, wanted[i-1]
		}
		page = append(page, m.producers[name].status())
		participants += len(m.producers[name].participants)
	}
	return page, ""
}

// Totals count a Machine's producers and transactions.
type Totals struct {
	// Producers and Open are how many names and open transactions there are now.
	Producers, Open int64
	// These count the transactions that have ended since the Machine was loaded. Aborted includes TimedOut.
	Committed, Aborted, TimedOut int64
}

// Totals returns the counts.
func (m *Machine) Totals() Totals {
	totals := m.totals
	totals.Producers, totals.Open = int64(len(m.producers)), int64(len(m.deadlines))
	return totals
}

// IsEnding reports whether a name's last transaction has markers that are yet to be written.
func (m *Machine) IsEnding(name string) bool {
	p := m.producers[name]
	return p != nil && p.Ending != nil
}
