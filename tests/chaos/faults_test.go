package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/tests/chaos/history"
)

// A fault's function inflicts it, lets it last, and heals it.
type fault struct {
	name    string
	needs   needs
	inflict func(*blow)
}

// needs are what a fault asks of its run.
type needs int

const (
	process needs = 1 << iota
	simulation
	cluster
	spare // a broker beyond a partition's three replicas
	// A run has faults that lose one broker's data, or those that may leave a partition on
	// that broker alone, and never both.
	lossy
	thinning
	operation // it harms no broker, and a mixed run has one in every round
)

var faults = []fault{
	{"none", 0, func(b *blow) { b.note("nothing"); b.last() }},
	{"kill", 0, kill},
	{"restart", 0, restart},
	{"pause", process, pause},

	{"isolate", cluster, isolate},
	{"one-way", cluster, oneWay},
	{"split", cluster, split},
	{"cut-clients", 0, cutClients},
	{"slow-links", 0, slowLinks},
	{"lost-replies", 0, loseReplies},

	{"clock", simulation, jumpClock},
	{"full-disk", simulation, fillDisks},
	{"full-disk-one", simulation | cluster, fillOneDisk},
	{"slow-disk", simulation, slowDisk},
	{"disk-error", simulation, failDisk},
	{"power-cut", simulation, cutAllPower},
	{"power-cut-one", simulation | cluster, cutOnePower},
	{"flip", cluster | lossy, flipBits},
	{"truncate", cluster | lossy, truncate},

	{"wipe", cluster | lossy, wipe},
	{"old-copy", cluster | lossy, restoreOldCopy},
	{"remove", spare, remove},
	{"resize", cluster | thinning, resize},

	{"consumer-crash", 0, crashActor},
	{"consumer-restart", 0, restartActor},
	{"consumer-pause", 0, pauseActor},
	{"consumer-stall", 0, stallActor},

	{"seek", operation, seek},
	{"redrive", operation, redrive},
	{"reject", operation, rejectStuck},
	{"unbind", operation, unbind},
	{"remake-topic", operation, remakeTopic},
}

func (s setup) allows(f fault) bool {
	lacks := map[needs]bool{process: s.simulated, simulation: !s.simulated, cluster: s.size < 3, spare: s.size < 4}
	for need, lacking := range lacks {
		if lacking && f.needs&need != 0 {
			return false
		}
	}
	return true
}

// faults returns the names of those that the setup allows.
func (s setup) faults() (names []string) {
	for _, f := range faults {
		if s.allows(f) {
			names = append(names, f.name)
		}
	}
	return names
}

func (s scenario) chooseFaults(random *rand.Rand) (chosen []fault, _ error) {
	if s.mix == "mixed" {
		without := operation | pick(random, []needs{lossy, thinning, thinning})
		return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !s.allows(f) || f.needs&without != 0 || f.name == "none" }), nil
	}
	var all needs
	for name := range strings.SplitSeq(s.mix, "+") {
		i := slices.IndexFunc(faults, func(f fault) bool { return f.name == name && s.allows(f) })
		if i < 0 {
			return nil, fmt.Errorf("%v has no fault %q, but these: %s", s.setup, name, strings.Join(s.faults(), ", "))
		}
		chosen, all = append(chosen, faults[i]), all|faults[i].needs
	}
	return chosen, unless(all&lossy == 0 || all&thinning == 0, "no broker could survive %s", s.mix)
}

// operationsOf returns the operations that a round has besides its faults. In a mixed run they take turns.
func (s scenario) operationsOf(round int) []fault {
	if s.mix != "mixed" {
		return nil
	}
	operations := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.needs&operation == 0 })
	turn := (s.seed + uint64(round)) % uint64(len(operations))
	return operations[turn : turn+1]
}

// A blow is one fault under way, with choices of its own.
type blow struct {
	*run
	*rand.Rand
	name string
}

func (b *blow) note(format string, args ...any) {
	b.Add(history.Event{Op: history.Fault, Who: b.name, Text: time.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)})
}

// length is mostly short, and at times longer than a broker's, a member's or a client's patience.
func (b *blow) length() time.Duration {
	return between(b.Rand, 0, pick(b.Rand, []time.Duration{1, 1, 1, 2, 2, 4, 4, 12})*time.Second)
}

// last lets the fault last.
func (b *blow) last() {
	b.sleep(b.length())
	b.note("ends")
}

// take has a broker to itself until release is called.
func (b *blow) take(target *broker) (_ *broker, release func()) {
	target.busy.Lock()
	b.note("%v", target)
	return target, target.busy.Unlock
}

func (b *blow) takeAny() (_ *broker, release func()) { return b.take(pick(b.Rand, b.brokers)) }

// some returns one broker or more.
func (b *blow) some() (chosen []*broker) {
	for _, i := range b.Perm(b.size)[:1+b.IntN(b.size)] {
		chosen = append(chosen, b.brokers[i])
	}
	return chosen
}

// healing is what undoes a fault.
type healing []func()

func (h *healing) add(undo ...func()) { *h = append(*h, undo...) }

func (h *healing) heal() {
	for _, undo := range *h {
		undo()
	}
}

// down kills a broker that is taken, and returns what starts it again.
func (b *blow) down(target *broker) (up func()) {
	if target.sim == nil {
		target.kill()
		return target.start
	}
	plug := crash(b.Rand, []*broker{target}, false)
	return func() {
		plug()
		target.start()
	}
}

func kill(b *blow) {
	target, release := b.takeAny()
	defer release()
	defer b.down(target)()
	b.last()
}

func restart(b *blow) {
	target, release := b.takeAny()
	defer release()
	b.sleep(300 * time.Millisecond) // A process that has only just begun dies of SIGTERM.
	err := target.life.stop()
	if b.last(); err != nil {
		target.revive()
	} else {
		target.start()
	}
}

func pause(b *blow) {
	target, release := b.takeAny()
	defer release()
	b.freeze(target.life)
}

func (b *blow) freeze(l *life) {
	l.signal(syscall.SIGSTOP)
	b.last()
	l.signal(syscall.SIGCONT)
}

func wipe(b *blow) {
	b.copying.RLock()
	defer b.copying.RUnlock()
	target, release := b.take(b.victim)
	defer release()
	defer b.down(target)()
	target.wipe()
	b.last()
}

// remove takes a broker out of the cluster. Once it has left, its operator adds it again, empty.
func remove(b *blow) {
	target := pick(b.Rand, b.brokers)
	b.copying.RLock()
	defer b.copying.RUnlock()
	b.removing.Lock()
	defer b.removing.Unlock()
	b.note("%v", target)
	b.await(fmt.Sprint(target, " is removed"), func() error {
		_, err := call(b.run, b.anyBroker().admin.RemoveBroker, &arusv1.RemoveBrokerRequest{NodeId: target.id})
		return unless(target.removed.Swap(false), "it has not left; the last call gave %v", err)
	})
	b.await(fmt.Sprint(target, " is back"), func() error {
		_, addErr := call(b.run, b.anyBroker().admin.AddBroker, &arusv1.AddBrokerRequest{NodeId: target.id, PeerAddress: target.peerAddr})
		_, err := call(b.run, target.admin.ListTopics, new(arusv1.ListTopicsRequest))
		return errors.Join(addErr, err)
	})
	b.note("ends")
}

func resize(b *blow) {
	topic, replicas := pick(b.Rand, []string{history.Log, history.Jobs}), 1+b.Int32N(3)
	b.note("%s to %d replicas", topic, replicas)
	// Other faults may make it fail, which does no harm.
	_, _ = call(b.run, b.anyBroker().admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: topic, Config: &arusv1.TopicConfig{Replicas: &replicas}})
}

func (b *blow) takeActor() (_ *actor, release func()) {
	a := pick(b.Rand, b.actors)
	a.busy.Lock()
	if b.note("%s", a.name()); a.life.over() {
		b.broke(a.name(), a.life.err)
	}
	return a, a.busy.Unlock
}

func crashActor(b *blow) {
	a, release := b.takeActor()
	defer release()
	a.life.kill()
	b.last()
	a.start(b.IntN(2) == 0)
}

func restartActor(b *blow) {
	a, release := b.takeActor()
	defer release()
	a.stop()
	b.last()
	a.start(b.IntN(2) == 0)
}

func pauseActor(b *blow) {
	a, release := b.takeActor()
	defer release()
	b.freeze(a.life)
}

func stallActor(b *blow) {
	a, release := b.takeActor()
	defer release()
	length := b.length()
	a.tell(fmt.Sprint("stall ", length.Milliseconds()))
	b.sleep(length)
}
