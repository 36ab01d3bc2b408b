package arus

import arusv1 "github.com/arusmq/arus/gen/arus/v1"

// keepOnlyOutputs drops the outputs of the records for which keep returns false.
func (q *queueMember) keepOnlyOutputs(keep func(recordID) bool) {
	for _, o := range q.committer.outputs() {
		o.done = o.done || !keep(o.id)
	}
}

func (q *queueMember) holds(o *Output) bool { return !o.done }

func (q *queueMember) addProgress(req *arusv1.CommitTransactionRequest, outputs []*Output) {
	req.Acks = recordsOf(outputs).messages()
}

func recordsOf(outputs []*Output) offsetSet {
	set := offsetSet{}
	for _, o := range outputs {
		set.add(o.id)
	}
	return set
}

func (q *queueMember) committed(outputs []*Output) { markDone(outputs) }

func markDone(outputs []*Output) {
	for _, o := range outputs {
		o.done = true
	}
}

func (q *queueMember) failOutput(o *Output, fail *arusv1.Fail) {
	o.done, fail.Attempt = true, int32(o.attempt)
	q.fail(o.id, fail)
}

func (q *queueMember) giveBack(outputs []*Output) {
	markDone(outputs)
	q.release(recordsOf(outputs))
}

// refusalLimit is 1 because no event tells a queue's member that a seek or an operator has settled one of its records.
func (q *queueMember) refusalLimit() int { return 1 }

func (q *queueMember) forget(*Output) {}

func (q *queueMember) resume() { q.dispatch() }
