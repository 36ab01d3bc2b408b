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
	inflict func(*injection)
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
	{"none", 0, func(inj *injection) { inj.note("nothing"); inj.last() }},
	{"kill", 0, kill},
	{"restart", 0, restart},
	{"pause", process, pause},

	{"isolate", cluster, isolate},
	{"one-way", cluster, oneWay},
	{"split", cluster, split},
	{"cut-clients", 0, cutClients},
	{"slow-links", 0, slowLinks},
	{"lost-replies", 0, loseReplies},
	{"kill-coordinator", cluster, killCoordinator},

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
	{"grow", operation, grow},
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

// An injection is one fault under way, with choices of its own.
type injection struct {
	*run
	*rand.Rand
	name string
}

func (inj *injection) note(format string, args ...any) {
	inj.Add(history.Event{Op: history.Fault, Who: inj.name, Text: time.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)})
}

// length is mostly short, and at times longer than the timeouts of a broker, a member or a client.
func (inj *injection) length() time.Duration {
	return between(inj.Rand, 0, pick(inj.Rand, []time.Duration{1, 1, 1, 2, 2, 4, 4, 12})*time.Second)
}

// last lets the fault last.
func (inj *injection) last() {
	inj.sleep(inj.length())
	inj.note("ends")
}

// take locks a broker against other faults until release is called.
func (inj *injection) take(target *broker) (_ *broker, release func()) {
	target.busy.Lock()
	inj.note("%v", target)
	return target, target.busy.Unlock
}

func (inj *injection) takeAny() (_ *broker, release func()) {
	return inj.take(pick(inj.Rand, inj.brokers))
}

// some returns one broker or more.
func (inj *injection) some() (chosen []*broker) {
	for _, i := range inj.Perm(inj.size)[:1+inj.IntN(inj.size)] {
		chosen = append(chosen, inj.brokers[i])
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
func (inj *injection) down(target *broker) (up func()) {
	if target.sim == nil {
		target.kill()
		return target.start
	}
	plug := crash(inj.Rand, []*broker{target}, false)
	return func() {
		plug()
		target.start()
	}
}

func kill(inj *injection) {
	target, release := inj.takeAny()
	defer release()
	defer inj.down(target)()
	inj.last()
}

func restart(inj *injection) {
	target, release := inj.takeAny()
	defer release()
	inj.sleep(300 * time.Millisecond) // A process that has only just begun dies of SIGTERM.
	err := target.life.stop()
	if inj.last(); err != nil {
		target.revive()
	} else {
		target.start()
	}
}

func pause(inj *injection) {
	target, release := inj.takeAny()
	defer release()
	inj.freeze(target.life)
}

func (inj *injection) freeze(l *life) {
	l.signal(syscall.SIGSTOP)
	inj.last()
	l.signal(syscall.SIGCONT)
}

func wipe(inj *injection) {
	inj.copying.RLock()
	defer inj.copying.RUnlock()
	target, release := inj.take(inj.victim)
	defer release()
	defer inj.down(target)()
	target.wipe()
	inj.last()
}

// remove takes a broker out of the cluster. Once it has left, its operator adds it again, empty.
func remove(inj *injection) {
	target := pick(inj.Rand, inj.brokers)
	inj.copying.RLock()
	defer inj.copying.RUnlock()
	inj.removing.Lock()
	defer inj.removing.Unlock()
	inj.note("%v", target)
	inj.await(fmt.Sprint(target, " is removed"), func() error {
		_, err := call(inj.run, inj.anyBroker().admin.RemoveBroker, &arusv1.RemoveBrokerRequest{NodeId: target.id})
		return unless(target.removed.Swap(false), "it has not left; the last call gave %v", err)
	})
	inj.await(fmt.Sprint(target, " is back"), func() error {
		_, addErr := call(inj.run, inj.anyBroker().admin.AddBroker, &arusv1.AddBrokerRequest{NodeId: target.id, PeerAddress: target.peerAddr})
		_, err := call(inj.run, target.admin.ListTopics, new(arusv1.ListTopicsRequest))
		return errors.Join(addErr, err)
	})
	inj.note("ends")
}

func resize(inj *injection) {
	topic, replicas := pick(inj.Rand, []string{history.Log, history.Jobs}), 1+inj.Int32N(3)
	inj.note("%s to %d replicas", topic, replicas)
	// Other faults may make it fail, which does no harm.
	_, _ = call(inj.run, inj.anyBroker().admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: topic, Config: &arusv1.TopicConfig{Replicas: &replicas}})
}

func (inj *injection) takeActor() (_ *actor, release func()) {
	a := pick(inj.Rand, inj.actors)
	a.busy.Lock()
	if inj.note("%s", a.name()); a.life.over() {
		inj.broke(a.name(), a.life.err)
	}
	return a, a.busy.Unlock
}

func crashActor(inj *injection) {
	a, release := inj.takeActor()
	defer release()
	a.life.kill()
	inj.last()
	a.start(inj.IntN(2) == 0)
}

func restartActor(inj *injection) {
	a, release := inj.takeActor()
	defer release()
	a.stop()
	inj.last()
	a.start(inj.IntN(2) == 0)
}

func pauseActor(inj *injection) {
	a, release := inj.takeActor()
	defer release()
	inj.freeze(a.life)
}

func stallActor(inj *injection) {
	a, release := inj.takeActor()
	defer release()
	length := inj.length()
	a.tell(fmt.Sprint("stall ", length.Milliseconds()))
	inj.sleep(length)
}
