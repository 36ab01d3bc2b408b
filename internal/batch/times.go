package batch

import "math"

// Times sums up the times of a batch's records, for the index that searches by time use. A record's time is its
// producer's, or else that of its append. The zero value has seen no record.
type Times struct {
	// MaxProducerTime is the highest producer time, if Timed is set.
	MaxProducerTime int64
	// Timed means that some record has a producer time, and Untimed that some record has none.
	Timed, Untimed bool
	// Scheduled means that some record has a header that schedules it.
	Scheduled bool
}

// Add notes one record.
func (t *Times) Add(producerTime int64, hasProducerTime bool) {
	switch {
	case !hasProducerTime:
		t.Untimed = true
	case !t.Timed || producerTime > t.MaxProducerTime:
		t.MaxProducerTime, t.Timed = producerTime, true
	}
}

// AddHeader notes the name of one of a record's headers.
func (t *Times) AddHeader(name []byte) {
	if schedules(name) {
		t.Scheduled = true
	}
}

// Max returns the highest time of the records, once they are appended at appendTime.
func (t Times) Max(appendTime int64) int64 {
	highest := int64(math.MinInt64)
	if t.Timed {
		highest = t.MaxProducerTime
	}
	if t.Untimed {
		highest = max(highest, appendTime)
	}
	return highest
}

// Times reads the times of a checked frame's records. It is for a frame that did not come from CheckWithTimes.
func (f Frame) Times() (Times, error) {
	var times Times
	plain, err := f.Plain()
	var v View
	for record := range Records(plain) {
		v.Parse(record, func(name, _ []byte) { times.AddHeader(name) })
		times.Add(v.ProducerTime, v.HasProducerTime)
	}
	return times, err
}

// Time returns the record's time, given that of its batch's append.
func (v *View) Time(appendTime int64) int64 {
	if v.HasProducerTime {
		return v.ProducerTime
	}
	return appendTime
}
