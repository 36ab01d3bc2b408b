package consumergroup

import (
	"maps"
	"slices"
	"strings"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// A queueWorld is a world with the queue group "g", whose scans are answered from logs in memory.
type queueWorld struct {
	*world
	// logs have a byte for each record of a topic's only partition: its key, or '-' for none.
	logs  map[string]string
	scans map[ScanID]Scan
	// lifetimes has those of some records, by offset in any topic. The others never expire.
	lifetimes map[int64]Lifetime
}

func newQueueWorld(t failer, config *arusv1.GroupConfig, logs map[string]string) *queueWorld {
	p := &queueWorld{world: newWorld(t), logs: logs, scans: map[ScanID]Scan{}, lifetimes: map[int64]Lifetime{}}
	create := Create{Group: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Config: config, ProducerID: 7}
	for _, name := range slices.Sorted(maps.Keys(logs)) {
		create.Bindings = append(create.Bindings, topic(name, 1))
	}
	p.expect(create)
	return p
}

// run is step, and then the answers to all scans that have something to find. It leaves scans out of the effects.
func (p *queueWorld) run(c Command) ([]Effect, error) {
	effects, err := p.step(c)
	return p.answer(p.noteScans(effects)), err
}

func (p *queueWorld) noteScans(effects []Effect) []Effect {
	return slices.DeleteFunc(effects, func(effect Effect) bool {
		switch effect := effect.(type) {
		case Scan:
			p.scans[effect.ID] = effect
		case CancelScan:
			delete(p.scans, effect.ID)
		default:
			return false
		}
		return true
	})
}

func (p *queueWorld) answer(effects []Effect) []Effect {
	for _, id := range slices.Sorted(maps.Keys(p.scans)) {
		if more, answered := p.answerOne(id); answered {
			return p.answer(append(effects, more...))
		}
	}
	return effects
}

func (p *queueWorld) answerOne(id ScanID) (effects []Effect, answered bool) {
	scan := p.scans[id]
	log, report := p.logs[scan.TopicID], Scanned{ID: id, Next: scan.From}
	for ; report.Next < int64(len(log)) && len(report.Items) < scan.Limit; report.Next++ {
		item := Item{Offset: report.Next, Key: uint64(log[report.Next]), Size: 100, Lifetime: p.lifetimes[report.Next]}
		if item.Key == '-' {
			item.Key = 0
		}
		report.Items = append(report.Items, item)
	}
	if report.Next == scan.From && scan.Wait {
		return nil, false
	}
	report.More, report.Full = report.Next < int64(len(log)), len(report.Items) == scan.Limit
	delete(p.scans, id)
	effects, err := p.step(report)
	if err != nil {
		p.t.Fatalf("%v", err)
	}
	return p.noteScans(effects), true
}

func (p *queueWorld) expect(c Command, want ...string) {
	p.t.Helper()
	effects, err := p.run(c)
	got := describe(effects)
	if err != nil {
		got = []string{errs.From(err).Reason.Error()}
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		p.t.Fatalf("%+v\n got: %q\nwant: %q", c, got, want)
	}
}

func (p *queueWorld) failOver() []Effect {
	clear(p.scans)
	return p.noteScans(p.world.failOver())
}

func (p *queueWorld) status() PartitionView {
	view, err := p.m.View("g", p.now)
	if err != nil {
		p.t.Fatalf("%v", err)
	}
	return view.Partitions[0]
}

// worker joins with a fixed prefetch.
func worker(session Session, id string, prefetch int) Join {
	j := join(session, id)
	j.Prefetch = prefetch
	return j
}

// holds makes a join that of a member which has outlived its stream.
func holds(j Join, epoch Epoch, offsets ...int64) Join {
	j.Holding = &arusv1.Holding{Records: []*arusv1.Offsets{{Epoch: uint64(epoch), Offsets: offsets}}}
	return j
}

// first is the epoch of a queueWorld's first topic.
var first = e(1, 1)

func ack(session Session, offsets ...int64) Ack { return Ack{session, first, offsets} }

func fail(session Session, offset int64) Fail {
	return Fail{Session: session, Epoch: first, Offset: offset, Error: "no"}
}

// appendExpiring adds records to the topic "t" now. Each has this time to live of its own, or none if it is 0.
func (p *queueWorld) appendExpiring(keys string, ttl time.Duration) {
	for i := range keys {
		p.lifetimes[int64(len(p.logs["t"])+i)] = Lifetime{StartMs: p.now.UnixMilli(), TTL: ttl}
	}
	p.logs["t"] += keys
}

// sweep is a Sweep that knows where the logs end.
func (p *queueWorld) sweep() Sweep {
	return Sweep{
		UntilAcked: func(string) bool { return false },
		Beyond:     func(topic string, _ int32, offset int64) bool { return offset < int64(len(p.logs[topic])) },
	}
}
