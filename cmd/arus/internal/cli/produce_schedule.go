package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/names"
)

// declareScheduleFlags declares --delay and --at, each of which adds a header for every record.
func (f *produceFlags) declareScheduleFlags(flags *pflag.FlagSet) {
	flags.Func("delay", "append the records after this `DURATION`, up to 366d", func(s string) error {
		delay, err := flagval.Duration(s)
		if err != nil {
			return err
		}
		if delay > batch.MaxDelay {
			return errors.New("use at most 366d")
		}
		return f.schedule(names.DelayHeader, (delay + time.Millisecond - 1).Milliseconds())
	})
	flags.Func("at", "append the records at this `TIME`, which is in UTC unless it has an offset", func(s string) error {
		at, err := input.Time(s)
		if err != nil {
			return err
		}
		if time.Until(at) > batch.MaxDelay {
			return errors.New("use a time at most 366 days ahead")
		}
		return f.schedule(names.DeliverAtHeader, at.Add(time.Millisecond-1).UnixMilli())
	})
}

func (f *produceFlags) schedule(header string, ms int64) error {
	if f.scheduled() {
		return errors.New("give one of --delay and --at, once")
	}
	f.input.Headers = append(f.input.Headers, arus.Header{Name: header, Value: strconv.AppendInt(nil, ms, 10)})
	return nil
}

// scheduled reports whether the flags schedule every record.
func (f *produceFlags) scheduled() bool {
	return slices.ContainsFunc(f.input.Headers, isScheduleHeader)
}

// verb begins the sentence that says what was done with the records.
func (f *produceFlags) verb() string {
	if f.scheduled() {
		return "Scheduled"
	}
	return "Stored"
}

func isScheduleHeader(h arus.Header) bool {
	return h.Name == names.DelayHeader || h.Name == names.DeliverAtHeader
}

// checkSchedule refuses a record whose scheduling headers the producer would refuse.
func checkSchedule(r *arus.Record) error {
	var headers []batch.RecordHeader
	for _, h := range r.Headers {
		if isScheduleHeader(h) {
			headers = append(headers, batch.RecordHeader{Name: h.Name, Value: h.Value})
		}
	}
	if headers == nil {
		return nil
	}
	if problem := batch.ScheduleProblem(headers, time.Now()); problem != "" {
		return fmt.Errorf("the record %s", problem)
	}
	return nil
}
