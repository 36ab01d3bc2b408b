package batch

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// A scheduled record is in its partition's log twice. It is first stored as it was sent, in a frame whose header says that it
// has such records. Readers get a hole at that offset. When the record is due, it is released: a copy is appended, whose
// headers name the first offset.

// MaxDelay is how far ahead a record may be scheduled. It is a leap year.
const MaxDelay = 366 * 24 * time.Hour

// Scheduling says what a frame has to do with scheduled records. Clients are only sent Unscheduled frames.
type Scheduling uint8

const (
	// Unscheduled is a frame whose records all go to readers, whatever their headers.
	Unscheduled Scheduling = iota
	// SomeScheduled is a frame in which the records with a scheduling header are scheduled.
	SomeScheduled
	// AllScheduled is a frame that has only scheduled records.
	AllScheduled
	// Released is a frame of records that were scheduled, and are now due.
	Released
)

func schedules(headerName []byte) bool {
	return string(headerName) == names.DelayHeader || string(headerName) == names.DeliverAtHeader
}

// A Schedule is when a record is to be appended.
type Schedule struct {
	// Ms is a delay in milliseconds, or else a time in Unix milliseconds.
	Ms      int64
	IsDelay bool
}

// Due returns the time for a record that is scheduled at nowMs. A time in the past means now.
func (s Schedule) Due(nowMs int64) int64 {
	if s.IsDelay {
		return nowMs + max(s.Ms, 0)
	}
	return max(s.Ms, nowMs)
}

// problem completes the sentence "record N ..." if the time is more than MaxDelay after now. Otherwise it returns "".
func (s Schedule) problem(now time.Time) string {
	switch {
	case s.IsDelay && s.Ms > MaxDelay.Milliseconds():
		return fmt.Sprintf("has a delay of %d ms, and the limit is 366 days", s.Ms)
	case !s.IsDelay && s.Ms > now.Add(MaxDelay).UnixMilli():
		return fmt.Sprintf("is scheduled for %s (%d in Unix milliseconds), which is more than 366 days ahead",
			time.UnixMilli(s.Ms).UTC().Format(time.RFC3339), s.Ms)
	}
	return ""
}

// Schedule returns what the record's headers ask for, and whether they ask at all. If they are not valid, problem says why.
func (e Encoded) Schedule() (s Schedule, scheduled bool, problem string) {
	for name, value := range e.Headers {
		if !schedules(name) {
			continue
		}
		if scheduled {
			return s, true, "has more than one " + names.DelayHeader + " or " + names.DeliverAtHeader + " header; give it one"
		}
		ms, err := strconv.ParseInt(string(value), 10, 64)
		if err != nil {
			return s, true, fmt.Sprintf("has the %s header %.32q, which is not a whole number of milliseconds as decimal text", name, value)
		}
		s, scheduled = Schedule{Ms: ms, IsDelay: string(name) == names.DelayHeader}, true
	}
	return s, scheduled, ""
}

func (e Encoded) scheduleProblem(now time.Time) string {
	s, scheduled, problem := e.Schedule()
	if !scheduled || problem != "" {
		return problem
	}
	return s.problem(now)
}

// ScheduleProblem completes the sentence "the record ..." if a broker would refuse its scheduling headers at the time now.
// Otherwise it returns "".
func ScheduleProblem(headers []RecordHeader, now time.Time) string {
	record := Record{Headers: headers}
	return Encoded(record.appendBody(nil)).scheduleProblem(now)
}

// CheckSchedules fails if a record of a checked frame has a scheduling header that is not valid at the time now.
func (f Frame) CheckSchedules(now time.Time) error {
	plain, err := f.Plain()
	index := 0
	for record := range Records(plain) {
		if problem := record.scheduleProblem(now); problem != "" {
			return errs.BatchMalformed.New("record %d of the batch %s", index, problem)
		}
		index++
	}
	return err
}

// MarkScheduled notes in the header of a checked frame whether it has scheduled records.
func (f Frame) MarkScheduled() error {
	plain, err := f.Plain()
	count := 0
	for record := range Records(plain) {
		if isScheduled(Item{Encoded: record}) {
			count++
		}
	}
	h := f.Header()
	switch {
	case count == h.Count:
		h.Scheduling = AllScheduled
	case count > 0:
		h.Scheduling = SomeScheduled
	}
	f.SetHeader(h)
	return err
}

func isScheduled(item Item) bool {
	_, scheduled, _ := item.Schedule()
	return scheduled
}

// HideScheduled returns a run of verified frames as readers get it: Unscheduled, and with holes in place of the scheduled
// records. It may overwrite the run. The result is a new slice if a frame keeps only some of its records.
func HideScheduled(run []byte) ([]byte, error) {
	run = Hide(run, func(h Header) bool { return h.Scheduling == AllScheduled })
	mixed := false
	for f := range Frames(run) {
		switch f.Header().Scheduling {
		case Released:
			f.clearScheduling()
		case SomeScheduled:
			mixed = true
		}
	}
	if !mixed {
		return run, nil
	}
	visible := make([]byte, 0, len(run)) // A sparse frame may be larger than the one that it is made from.
	var remover Remover
	for f := range Frames(run) {
		if f.Header().Scheduling == Unscheduled {
			visible = append(visible, f...)
			continue
		}
		rest, _, err := remover.Remove(f, isScheduled)
		if err != nil {
			return nil, err
		}
		if rest == nil {
			visible = f.Header().Hole().AppendTo(visible)
			continue
		}
		rest.clearScheduling()
		visible = append(visible, rest...)
	}
	return visible, nil
}

func (f Frame) clearScheduling() {
	h := f.Header()
	h.Scheduling = Unscheduled
	f.SetHeader(h)
}

// AppendReleased appends a scheduled record to dst, in the form that it has once it is released. Headers with its due time and its
// first offset take the place of its scheduling header. So a consumer that sends the record on does not schedule it again.
func (e Encoded) AppendReleased(dst []byte, dueMs, offset int64) Encoded {
	for rest := []byte(e); len(rest) > 0; {
		number, value, after := nextField(rest)
		field := rest[:len(rest)-len(after)]
		rest = after
		if number == fieldHeaders {
			name, _ := splitHeader(value)
			if schedules(name) || string(name) == names.DueHeader || string(name) == names.ScheduledOffsetHeader {
				continue
			}
		}
		dst = append(dst, field...)
	}
	added := Record{Headers: []RecordHeader{
		{names.DueHeader, strconv.AppendInt(nil, dueMs, 10)},
		{names.ScheduledOffsetHeader, strconv.AppendInt(nil, offset, 10)},
	}}
	return added.appendBody(slices.Grow(dst, added.bodySize()))
}

// ReleasedFrom returns the numbers that AppendReleased gave a record.
func (e Encoded) ReleasedFrom() (dueMs, offset int64) {
	for name, value := range e.Headers {
		switch string(name) { // The broker wrote both values, so they parse.
		case names.DueHeader:
			dueMs, _ = strconv.ParseInt(string(value), 10, 64)
		case names.ScheduledOffsetHeader:
			offset, _ = strconv.ParseInt(string(value), 10, 64)
		}
	}
	return dueMs, offset
}
