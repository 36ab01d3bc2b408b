package consumergroup

import (
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// A world is a machine with its Pebble, on fake time.
type world struct {
	queueBytes int64
	t          failer
	db         *pebble.DB
	m          *Machine
	term       uint64
	now        time.Time
}

func newWorld(t failer) *world {
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), Logger: quiet{pebble.DefaultLogger}})
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = db.Close() })
	w := &world{t: t, db: db, queueBytes: 64 << 20, now: time.Unix(1000, 0)}
	w.failOver()
	return w
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// failOver replaces the machine with one loaded from Pebble.
func (w *world) failOver() (effects []Effect) {
	w.term++
	var err error
	w.m, effects, err = Load(w.db, w.term, w.queueBytes, w.now)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return effects
}

func (w *world) step(c Command) ([]Effect, error) {
	result, err := w.m.Step(w.now, c)
	if err := stored.Write(w.db, pebble.NoSync, result.Changes...); err != nil {
		w.t.Fatalf("%v", err)
	}
	return result.Effects, err
}

// expect runs a command and compares its effects, or its refusal, with their description.
func (w *world) expect(c Command, want ...string) {
	w.t.Helper()
	effects, err := w.step(c)
	got := describe(effects)
	if err != nil {
		got = []string{errs.From(err).Reason.Error()}
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		w.t.Fatalf("%+v\n got: %q\nwant: %q", c, got, want)
	}
}

func (w *world) wait(d time.Duration, want ...string) {
	w.t.Helper()
	w.now = w.now.Add(d)
	w.expect(Tick{}, want...)
}

// e is the nth epoch of a term.
func e(term, n uint64) Epoch { return Epoch(term<<epochCounterBits | n) }

func name(epoch Epoch) string {
	return fmt.Sprintf("e%d.%d", epoch>>epochCounterBits, epoch&(1<<epochCounterBits-1))
}

func describe(effects []Effect) (lines []string) {
	for _, effect := range effects {
		switch effect := effect.(type) {
		case Notice:
			lines = append(lines, fmt.Sprintf("%d: %s", effect.Session, describeEvent(effect.Event)))
		case Perform:
			work := "delete"
			if d := effect.Intent.GetDeadLetter(); d != nil {
				work = fmt.Sprintf("dead-letter %s/%d@%d after %d: %s", d.TopicId, d.Partition, d.Offset, d.Attempts, d.Error)
			} else if r := effect.Intent.GetRedrive(); r != nil {
				work = fmt.Sprintf("redrive from %d", r.Ranges[0].Start)
			}
			lines = append(lines, fmt.Sprintf("intent %d, sequence %d: %s", effect.Intent.Id, effect.Sequence, work))
		case Trim:
			lines = append(lines, fmt.Sprintf("trim %s to %d", effect.TopicID, effect.Offset))
		case Scan:
			lines = append(lines, fmt.Sprintf("scan %d of %s/%d from %d", effect.ID, effect.TopicID, effect.Partition, effect.From))
		case CancelScan:
			lines = append(lines, fmt.Sprintf("cancel scan %d", effect.ID))
		}
	}
	return lines
}

func describeEvent(event Event) string {
	switch event := event.(type) {
	case Assigned:
		line := "assigned"
		for _, a := range event {
			line += fmt.Sprintf(" %s/%d@%d=%s", a.Topic, a.Partition, a.Offset, name(a.Epoch))
			if a.Failures > 0 {
				line += fmt.Sprintf("(%d failed, in %v)", a.Failures, a.Delay)
			}
			if a.Delay == untilMarker {
				line += "(held)"
			}
			if a.Limit != (Limit{}) {
				line += "(" + describeLimit(a.Limit) + ")"
			}
		}
		return line
	case Limited:
		return fmt.Sprintf("%s %s", name(event.Epoch), describeLimit(event.Limit))
	case Revoking:
		return fmt.Sprintf("revoking %s within %v", name(event.Epoch), event.Timeout)
	case Unassigned:
		if event.Cause != nil {
			return fmt.Sprintf("lost %s", name(event.Epoch))
		}
		return fmt.Sprintf("released %s", name(event.Epoch))
	case Joined:
		line := "enlisted"
		for _, held := range event.Held {
			line += fmt.Sprint(" with ", held.Offsets)
		}
		return line
	case Granted:
		if event.Failures > 0 {
			return fmt.Sprintf("granted %s %v (%d failed)", event.Topic, event.Offsets, event.Failures)
		}
		return fmt.Sprintf("granted %s %v", event.Topic, event.Offsets)
	case Gap:
		return fmt.Sprintf("gap from %d to %d", event.StartOffset, event.EndOffset)
	case Stalled:
		return "stalled"
	case Unbound:
		return fmt.Sprintf("unbound %q", event.Topic)
	case Committed:
		return fmt.Sprintf("committed %s to %d", name(event.Epoch), event.Offset)
	case Retired:
		return "retired"
	}
	return "dismissed"
}

// topic is a binding whose id is its name.
func topic(name string, partitions int) Binding {
	return Binding{Topic: name, TopicID: name, Start: make([]int64, partitions)}
}

func join(session Session, id string, topics ...Binding) Join {
	return Join{
		Session: session, Group: "g", Member: id, Topics: topics,
		SessionTimeout: 10 * time.Second, ReleaseTimeout: time.Minute, ProducerID: 7,
	}
}
