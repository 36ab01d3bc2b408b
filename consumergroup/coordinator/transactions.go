package coordinator

import (
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// A TransactionJoiner makes a group a participant of a transaction, and fails if that has ended. It must not block, and its
// changes must go into the groups' log before it returns.
//
// It is called under the lock that the group's next step has too. So the transaction's marker cannot reach the group before
// that step, and leave its commits pending for ever.
type TransactionJoiner func(t *arusv1.Transaction, group string) error

// JoinTransactionsWith sets the function that adds groups to transactions. Call it before the node is started.
func (c *Coordinator) JoinTransactionsWith(join TransactionJoiner) { c.joinTransaction = join }

// prepare adds a member's commits or acks to a transaction.
func (m *localConn) prepare(command consumergroup.Prepare, done func(error)) {
	lead := m.leadership
	if err := lead.admit(command); err != nil {
		done(err)
		return
	}
	lead.decide(lead.joining(command.Transaction, m.group, command.From(m.session)), done)
}

// joining returns the decision that makes a group a participant of a transaction, and then steps the machine.
func (lead *leadership) joining(t *arusv1.Transaction, group string, command consumergroup.Command) decision {
	return func(machine *consumergroup.Machine) (consumergroup.Result, error) {
		if err := lead.coordinator.joinTransaction(t, group); err != nil {
			return consumergroup.Result{}, err
		}
		return machine.Step(lead.now(), command)
	}
}

// EndTransaction gives a group a transaction's marker. This broker must coordinate the groups, in this term.
func (c *Coordinator) EndTransaction(term uint64, group string, marker *stored.Marker) error {
	lead, err := c.current()
	if err != nil || lead.term.Number != term {
		return errNoCoordinator
	}
	return lead.run(consumergroup.EndTransaction{Group: group, Marker: marker})
}
