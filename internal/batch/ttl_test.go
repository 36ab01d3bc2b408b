package batch

import (
	"errors"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

func withTTLs(values ...string) (r Record) {
	for _, value := range values {
		r.Headers = append(r.Headers, RecordHeader{names.TTLHeader, []byte(value)})
	}
	return r
}

func TestCheckRefusesABadTimeToLive(t *testing.T) {
	for _, value := range []string{"", "0", "-1", "+1", " 1", "1.5", "1s", "315360000001", "18446744073709551617"} {
		if _, err := Check(New(Header{}, withTTLs("5", value)), 100); !errors.Is(err, errs.BatchMalformed) {
			t.Errorf("%q: %v", value, err)
		}
	}
}

func TestCheckFlagsJustTheBatchesWithATimeToLive(t *testing.T) {
	for want, record := range map[time.Duration]Record{0: {}, MaxTTL: withTTLs("315360000000"), 7 * time.Millisecond: withTTLs("9", "7", "8")} {
		frame, err := Check(New(Header{}, record), 100)
		if err != nil {
			t.Fatal(err)
		}
		encoded, _ := NextRecord(frame.Payload())
		if _, ttl := encoded.KeyAndTTL(); ttl != want || HasTTL(frame) != (want != 0) {
			t.Errorf("got %v and the flag %v, want %v", ttl, HasTTL(frame), want)
		}
		ClearTTLFlags(frame)
		if _, _, err := Next(frame); err != nil || frame.flags() != 0 {
			t.Errorf("the cleared frame has the flags %#x: %v", frame.flags(), err)
		}
	}
}
