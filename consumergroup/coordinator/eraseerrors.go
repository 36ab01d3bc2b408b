package coordinator

import (
	"context"
	"slices"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// eraseErrors removes the errors that handlers gave for the erased records, which may quote them. Those errors are in the groups'
// state while their records wait for a retry, and in the files of the groups' store for long afterwards.
func (e *eraser) eraseErrors(ctx context.Context) error {
	var failed map[string][]int64
	err := e.lead.read(func(m *consumergroup.Machine) error {
		failed = m.FailedRecords(func(id string) bool {
			return id == e.topic.GetId() || names.Reserved(e.node.Catalog.ByID(id).GetName())
		})
		return nil
	})
	if err != nil {
		return err
	}
	command := consumergroup.EraseErrors{Offsets: map[string]map[int64]bool{}}
	for log, offsets := range failed {
		command.Offsets[log], err = e.missing(ctx, log, offsets)
		if err != nil {
			return err
		}
	}
	if err := e.lead.run(command); err != nil {
		return err
	}
	request, err := e.lead.purge()
	if err != nil {
		return err
	}
	down, err := e.node.AwaitPurge(ctx, stored.GroupsLog, request)
	for _, node := range down {
		e.down[node] = true
	}
	return err
}

// missing returns those of some offsets at which a log has no record.
func (e *eraser) missing(ctx context.Context, log string, offsets []int64) (map[int64]bool, error) {
	missing := map[int64]bool{}
	var wanted []*stored.Range
	for _, offset := range slices.Compact(slices.Sorted(slices.Values(offsets))) {
		missing[offset], wanted = true, withOffset(wanted, offset)
	}
	topicID, index := stored.SplitLog(log)
	for item, err := range e.logs.records(ctx, topicID, index, wanted) {
		if err != nil {
			return nil, err
		}
		delete(missing, item.Offset)
	}
	return missing, nil
}

// purge asks every broker to remove the old values of the groups' state from its files. It returns once that request is durable.
func (lead *leadership) purge() (*stored.Purge, error) {
	result := make(chan error, 1)
	lead.mu.Lock()
	request, err := lead.term.Purge(func(err error) { result <- err })
	lead.mu.Unlock()
	if err != nil {
		lead.coordinator.endLeadership(lead)
		return nil, err
	}
	return request, <-result
}
