package consumergroup

import (
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// A handler's error often quotes its record. So the last error of a record that has been erased must go too.

// erasedError takes the place of such an error.
const erasedError = "the error was erased with its record"

// FailedRecords returns the offsets of the records that some group has an error for, by log and in no order. It looks only at
// the topics whose ids are chosen.
func (m *Machine) FailedRecords(chosen func(topicID string) bool) map[string][]int64 {
	failed := map[string][]int64{}
	for _, g := range m.groups {
		for p := range g.partitions {
			if !chosen(p.binding.TopicId) {
				continue
			}
			log := p.partitionID().String()
			if p.Failure.GetLastError() != "" {
				failed[log] = append(failed[log], p.Committed)
			}
			if p.window == nil {
				continue
			}
			for r := range p.window.UnpackedRecords() {
				if r.FailureState().GetLastError() != "" {
					failed[log] = append(failed[log], r.Offset())
				}
			}
		}
	}
	return failed
}

// EraseErrors replaces the errors that the groups have for some records.
type EraseErrors struct {
	// Offsets has the records, by log.
	Offsets map[string]map[int64]bool
}

func (c EraseErrors) run(s *step) error { //nolint:unparam // It implements Command.
	for _, g := range s.groups {
		for p := range g.partitions {
			offsets := c.Offsets[p.partitionID().String()]
			if p.Failure != nil && offsets[p.Committed] {
				p.Failure = withErrorErased(p.Failure)
				s.save(p)
			}
			if p.window == nil || len(offsets) == 0 {
				continue
			}
			for r := range p.window.UnpackedRecords() {
				if r.FailureState() != nil && offsets[r.Offset()] {
					r.ReplaceFailure(withErrorErased(r.FailureState()))
				}
			}
			s.saveWindow(p)
		}
	}
	return nil
}

func withErrorErased(failure *stored.FailureState) *stored.FailureState {
	failure = proto.CloneOf(failure)
	failure.LastError = erasedError
	return failure
}
