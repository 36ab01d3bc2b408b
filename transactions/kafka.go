package transactions

import (
	"math"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A request from one of Kafka's clients names no transaction. It has a name, a producer id and a 16-bit epoch, which stand for the
// name's current transaction for as long as they are its holder's. The commands here resolve them, and then take the same steps as
// those of Arus's own protocol.
//
// Their refusals stand for Kafka's errors: UnknownProducer for a wrong id, ProducerFenced for a wrong epoch, and TransactionEnded for
// a request that does not fit the transaction's state.

// lastKafkaEpoch is the highest epoch that Kafka gives a producer. After it the producer gets the next id.
const lastKafkaEpoch = math.MaxInt16 - 1

// KafkaIDBit is set in the producer id of every name, and in no other that a broker gives out.
const KafkaIDBit = 1 << 62

// Kafka's names for the states of a transaction.
const (
	kafkaEmpty          = "Empty"
	kafkaOngoing        = "Ongoing"
	kafkaPrepareCommit  = "PrepareCommit"
	kafkaPrepareAbort   = "PrepareAbort"
	kafkaCompleteCommit = "CompleteCommit"
	kafkaCompleteAbort  = "CompleteAbort"
)

// KafkaStates are all the states that Kafka has. No producer is ever in the last two here.
var KafkaStates = []string{kafkaEmpty, kafkaOngoing, kafkaPrepareCommit, kafkaPrepareAbort, kafkaCompleteCommit, kafkaCompleteAbort, "Dead", "PrepareEpochFence"}

func (p *producer) kafkaState() string {
	switch {
	case p.Ending.GetCommit():
		return kafkaPrepareCommit
	case p.Ending != nil:
		return kafkaPrepareAbort
	case p.isOpen():
		return kafkaOngoing
	case p.Current.GetNumber() == 1:
		return kafkaEmpty
	case p.lastCommitted():
		return kafkaCompleteCommit
	}
	return kafkaCompleteAbort
}

// lastCommitted reports whether the holder's transaction before the current one has committed.
func (p *producer) lastCommitted() bool {
	committed, _ := p.hasCommitted(&arusv1.Transaction{Epoch: p.Current.GetEpoch(), Number: p.Current.GetNumber() - 1})
	return committed
}

func sameKafkaID(a, b *stored.KafkaProducerID) bool {
	return a != nil && b != nil && a.GetId() == b.GetId() && a.GetEpoch() == b.GetEpoch()
}

// bumpKafkaEpoch gives the holder its next epoch. The caller must save the producer.
func (p *producer) bumpKafkaEpoch() {
	previous := p.Kafka.Current
	next := &stored.KafkaProducerID{Id: previous.GetId(), Epoch: previous.GetEpoch() + 1}
	if next.Epoch > lastKafkaEpoch {
		next.Id, next.Epoch = (next.Id+1)&math.MaxInt64|KafkaIDBit, 0 // Ids are random, so the next one is as likely to be unused as any.
	}
	p.Kafka = &stored.KafkaHolder{Current: next, Previous: previous}
}

// kafkaHolder returns the producer that a client holds.
func (m *Machine) kafkaHolder(name string, claimed *stored.KafkaProducerID) (*producer, error) {
	p, err := m.named(name)
	switch {
	case err != nil:
		return nil, err
	case sameKafkaID(claimed, p.Kafka.GetCurrent()):
		return p, nil
	case sameKafkaID(claimed, p.Kafka.GetPrevious()) && p.AbortCause != "":
		return nil, errs.ProducerFenced.New("the transaction of producer %q was aborted: %s", name, p.AbortCause)
	case p.Kafka != nil && claimed.GetId() != p.Kafka.Current.GetId() && !sameKafkaID(claimed, p.Kafka.Previous):
		return nil, errs.UnknownProducer.New("producer %q does not have the id %d", name, claimed.GetId())
	}
	return nil, errs.ProducerFenced.New("epoch %d of producer %q has ended: its transaction has, or another client now holds the name", claimed.GetEpoch(), name)
}

// OpenKafka is Open for one of Kafka's clients.
type OpenKafka struct {
	// Name has been checked by the caller.
	Name string
	// Claimed is nil unless the client says that it holds the name already. It is then refused if another client does.
	Claimed *stored.KafkaProducerID
	Timeout time.Duration
	// NewID is a random producer id, for a name that has none.
	NewID int64
	// Opened receives the client's id and epoch.
	Opened *stored.KafkaProducerID
}

func (c OpenKafka) run(s *step) error {
	var holder *stored.KafkaHolder
	if p, err := s.named(c.Name); err == nil {
		holder = p.Kafka
		if c.Claimed != nil && !sameKafkaID(c.Claimed, holder.GetCurrent()) && !sameKafkaID(c.Claimed, holder.GetPrevious()) {
			return errFenced(p)
		}
	}
	p, err := s.open(c.Name, c.Timeout)
	if err != nil {
		return err
	}
	switch {
	case holder == nil:
		p.Kafka = &stored.KafkaHolder{Current: &stored.KafkaProducerID{Id: c.NewID}}
	case sameKafkaID(c.Claimed, holder.Previous): // The client has missed the change, and nothing has used the new epoch.
	default:
		p.bumpKafkaEpoch()
	}
	p.Kafka.Previous = c.Claimed // The holder that a new client has fenced must not come back.
	s.use(p)
	c.Opened.Id, c.Opened.Epoch = p.Kafka.Current.GetId(), p.Kafka.Current.GetEpoch()
	return nil
}

// AddKafka is AddPartition and AddGroup for one of Kafka's clients. It adds all of its participants or none.
type AddKafka struct {
	Name         string
	Claimed      *stored.KafkaProducerID
	Logs, Groups []string
	// VerifyOnly adds nothing, and fails unless all of them take part in the open transaction.
	VerifyOnly bool
	// Sender may be nil. See EndKafka.
	Sender *stored.KafkaSender
	// Transaction receives the one that they take part in.
	Transaction **arusv1.Transaction
}

func (c AddKafka) run(s *step) error {
	p, err := s.kafkaHolder(c.Name, c.Claimed)
	if err != nil {
		return err
	}
	var wanted []participant
	for _, log := range c.Logs {
		wanted = append(wanted, participant{kindLog, log})
	}
	for _, group := range c.Groups {
		wanted = append(wanted, participant{kindGroup, group})
	}
	*c.Transaction = p.Current
	if !c.VerifyOnly {
		return c.add(s, p, wanted)
	}
	for _, one := range wanted {
		if !p.isOpen() || !p.participants[one] {
			return errs.TransactionEnded.New("producer %q has no open transaction that it has added this partition or group to", c.Name)
		}
	}
	return nil
}

func (c AddKafka) add(s *step, p *producer, wanted []participant) error {
	if err := s.add(p, wanted...); err != nil {
		return err
	}
	// A delayed addition may have begun the transaction, so the latest one counts, even if it adds nothing.
	if c.Sender != nil && p.isOpen() && c.Sender.GetTimeUs() >= p.Kafka.LastAddition.GetTimeUs() {
		p.Kafka.LastAddition = c.Sender
		s.save(p)
	}
	return nil
}

// EndKafka is End for one of Kafka's clients.
type EndKafka struct {
	Name    string
	Claimed *stored.KafkaProducerID
	Commit  bool
	// NewEpoch gives the producer's next transaction an epoch of its own, as in KIP-890.
	NewEpoch bool
	// Sender matters without NewEpoch, when a delayed request looks like one for the next transaction. So the command fails
	// with StaleEpoch unless it is known to have been sent after the open transaction's latest addition.
	Sender *stored.KafkaSender
	// Next receives the id and epoch of the next transaction.
	Next *stored.KafkaProducerID
}

func (c EndKafka) run(s *step) error {
	p, err := s.kafkaHolder(c.Name, c.Claimed)
	switch {
	case err != nil && c.NewEpoch && s.hasJustEnded(c.Name, c.Claimed):
		p = s.producers[c.Name]
		// A commit after the broker's own abort keeps its ProducerFenced, which Kafka Streams recovers from.
		if !c.Commit || p.AbortCause == "" {
			err = c.checkRepeat(p)
		}
	case err != nil:
	case p.isOpen() && !c.NewEpoch && !sentAfter(c.Sender, p.Kafka.LastAddition):
		err = errs.StaleEpoch.New("the request to end a transaction of producer %q may be a delayed one, for an earlier transaction", c.Name)
	case p.isOpen(), c.NewEpoch && !c.Commit: // The client of an abort may not know whether its first batch began the transaction.
		s.decide(p, c.Commit)
		if c.NewEpoch {
			p.bumpKafkaEpoch()
		}
		s.use(p)
	case c.NewEpoch, p.Current.GetNumber() == 1:
		err = errs.TransactionEnded.New("producer %q has no open transaction", c.Name)
	default:
		err = c.checkRepeat(p)
	}
	if err == nil {
		c.Next.Id, c.Next.Epoch = p.Kafka.Current.GetId(), p.Kafka.Current.GetEpoch()
	}
	return err
}

// hasJustEnded reports whether an epoch was replaced when its transaction ended, and no other transaction has begun.
func (m *Machine) hasJustEnded(name string, claimed *stored.KafkaProducerID) bool {
	p, err := m.named(name)
	return err == nil && p.Current.GetNumber() > 1 && sameKafkaID(claimed, p.Kafka.GetPrevious())
}

// checkRepeat fails unless the producer's last transaction has ended as the command asks.
func (c EndKafka) checkRepeat(p *producer) error {
	if p.lastCommitted() != c.Commit {
		return errs.TransactionEnded.New("the last transaction of producer %q has ended the other way", c.Name)
	}
	return nil
}

// sentAfter reports whether a client must have sent one request after another: later on the same connection, or on a connection
// that it made afterwards. earlier may be nil.
func sentAfter(later, earlier *stored.KafkaSender) bool {
	if earlier != nil && later.GetConnection() == earlier.GetConnection() {
		return later.GetRequest() > earlier.GetRequest()
	}
	return later.GetConnectedUs() >= earlier.GetTimeUs()
}
