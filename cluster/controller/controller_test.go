package controller

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

type tester interface {
	Helper()
	Fatalf(string, ...any)
}

// A world is a catalog whose logs do at once what their placements say.
type world struct {
	t    tester
	view catalog.View
	down map[uint64]bool
}

func address(node uint64) string { return fmt.Sprint("broker", node, ":7460") }

func newWorld(t tester, brokers uint64) *world {
	w := &world{t: t, down: map[uint64]bool{}, view: catalog.View{
		Topics: map[string]*stored.Topic{}, Placements: map[string]*stored.Placement{}, Brokers: map[uint64]*stored.Broker{}, Serial: 1,
	}}
	for node := uint64(1); node <= brokers; node++ {
		w.view.Brokers[node] = &stored.Broker{NodeId: node, Token: "founder", RaftId: stored.RaftID(1, node), PeerAddress: address(node)}
	}
	w.settle()
	return w
}

func (w *world) state(node uint64) peer.State { return peer.State{Live: !w.down[node], Ready: true} }

func (w *world) copy() catalog.View {
	v := w.view
	return catalog.View{Topics: maps.Clone(v.Topics), Placements: maps.Clone(v.Placements), Brokers: maps.Clone(v.Brokers), Serial: v.Serial}
}

func (w *world) try(decide func(*plan) error) (changed bool, err error) {
	p := newPlan(w.copy(), w.state)
	if err := decide(p); err != nil {
		return false, err
	}
	p.placeStores()
	w.view, w.view.Serial = p.View, p.serial
	return len(p.changes) > 0, nil
}

func (w *world) do(decide func(*plan) error) bool {
	w.t.Helper()
	changed, err := w.try(decide)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return changed
}

// settle balances until nothing changes, and returns how many replicas were copied.
func (w *world) settle() (copied int) {
	for round := 0; ; round++ {
		before := w.view
		changed := w.do(func(p *plan) error { p.balance(); return nil })
		report := &peerpb.Report{Members: map[string]*stored.Membership{}}
		for log, p := range w.view.Placements {
			report.Members[log] = &stored.Membership{Voters: p.GetReplicas(), Version: p.GetVersion()}
			for _, id := range p.GetReplicas() {
				if !stored.IsKVStore(log) && !slices.Contains(before.Placements[log].GetReplicas(), id) {
					copied++
				}
			}
		}
		if !w.do(func(p *plan) error { p.applyReport(report); return nil }) && !changed {
			return copied
		}
		if round > 100 {
			w.t.Fatalf("the cluster never settles")
		}
	}
}

func (w *world) topic(name string, partitions int32, replicas *int32) (log string) {
	w.do(func(p *plan) error {
		topic, err := p.createTopic(&arusv1.Topic{Name: name, Config: &arusv1.TopicConfig{Partitions: &partitions, Replicas: replicas}}, nil, kafkaconfig.Change{})
		log = stored.Log(topic.GetId(), 0)
		return err
	})
	return log
}

func (w *world) askToJoin(node uint64, address string, listed bool) error {
	_, err := w.try(func(p *plan) error {
		_, err := p.admit(&peerpb.Admit{Broker: &stored.Broker{NodeId: node, Token: fmt.Sprint(p.serial), PeerAddress: address}, Listed: listed})
		return err
	})
	return err
}

func (w *world) join(node uint64) {
	w.t.Helper()
	if err := w.askToJoin(node, address(node), true); err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) remove(node uint64) {
	w.do(func(p *plan) error { return p.remove(&arusv1.RemoveBrokerRequest{NodeId: node}, new(peerpb.Decided)) })
}

// spread returns each broker's replicas and preferred leaders.
func (w *world) spread() (replicas, leaders []int) {
	p := newPlan(w.copy(), w.state)
	for _, node := range p.nodes(present) {
		replicas, leaders = append(replicas, p.load[loadKey{node: node}]), append(leaders, p.leads[loadKey{node: node}])
	}
	return replicas, leaders
}

func equal(t tester, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func says(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

func TestANewBrokerGetsItsShareAndNoMore(t *testing.T) {
	w := newWorld(t, 3)
	w.topic("t", 120, nil)
	equal(t, "replicas and leaders", fmt.Sprint(w.spread()), "[120 120 120] [40 40 40]")
	w.join(4)
	equal(t, "replicas copied", w.settle(), 90)
	equal(t, "replicas and leaders", fmt.Sprint(w.spread()), "[90 90 90 90] [30 30 30 30]")
}

func TestEachTopicsLeadersAreSpread(t *testing.T) {
	w := newWorld(t, 1)
	topics := []string{w.topic("a", 3, nil), w.topic("b", 3, nil), w.topic("c", 3, nil)}
	w.join(2)
	w.join(3)
	w.settle()
	for _, log := range topics {
		id, _ := stored.SplitLog(log)
		leads := newPlan(w.copy(), w.state).leads
		equal(t, "leaders by broker", []int{leads[loadKey{id, 1}], leads[loadKey{id, 2}], leads[loadKey{id, 3}]}, []int{1, 1, 1})
	}
}

func TestOnlyAReplicaCountThatWasNeverSetFollowsTheBrokers(t *testing.T) {
	w := newWorld(t, 1)
	unset, set := w.topic("unset", 1, nil), w.topic("set", 1, new(int32(1)))
	for node := uint64(2); node <= 4; node++ {
		w.join(node)
	}
	w.settle()
	equal(t, "replicas", []int{len(w.view.Placements[unset].GetReplicas()), len(w.view.Placements[set].GetReplicas())}, []int{3, 1})
}

func TestABrokerLeavesOnlyWhenAnotherCanTakeItsReplicas(t *testing.T) {
	w := newWorld(t, 2)
	log := w.topic("t", 1, new(int32(1)))
	w.down[2] = true
	w.remove(1)
	w.settle()
	equal(t, "placed on", stored.NodesOf(w.view.Placements[log].GetReplicas()), []int{1})
	equal(t, "the catalog is on", stored.NodesOf(w.view.Placements[stored.CatalogLog].GetReplicas()), []int{1, 2})
	equal(t, "settled", Settled(w.copy(), w.state), false)

	w.down[2] = false
	w.settle()
	equal(t, "placed on", stored.NodesOf(w.view.Placements[log].All()), []int{2})
	equal(t, "removed", w.view.Brokers[1].GetRemoved(), true)
	says(t, w.askToJoin(1, address(1), true), "run `arus cluster add 1=broker1:7460`")
}

func TestWhoMayJoinWithAnEmptyFolder(t *testing.T) {
	w := newWorld(t, 3)
	log := w.topic("t", 1, nil)
	says(t, w.askToJoin(4, address(4), false), "run `arus cluster add 4=broker4:7460`")
	says(t, w.askToJoin(3, address(3), true), "another broker 3 is running")
	w.down[3] = true
	says(t, w.askToJoin(3, "elsewhere:1", true), "run `arus cluster replace 3=elsewhere:1`")

	old := stored.LatestOn(3, w.view.Placements[log].GetReplicas())
	w.join(3)
	equal(t, "leaving", w.view.Placements[log].GetLeaving(), []uint64{old})
	equal(t, "its new id is newer", stored.LatestOn(3, w.view.Placements[log].GetReplicas()) > old, true)

	w.settle()
	w.down[3] = false
	w.topic("single", 3, new(int32(1)))
	w.down[3] = true
	says(t, w.askToJoin(3, address(3), true), "run `arus cluster replace 3`")
	w.do(func(p *plan) error { return p.replace(&arusv1.ReplaceBrokerRequest{NodeId: 3}, new(peerpb.Decided)) })
	w.join(3)
}

func TestTwoEmptyFoldersAreNotLetInUnaidedOneAfterTheOther(t *testing.T) {
	w := newWorld(t, 5)
	log := w.topic("t", 1, nil)
	nodes := stored.NodesOf(w.view.Placements[log].GetReplicas())
	w.down[nodes[1]], w.down[nodes[2]] = true, true
	says(t, w.askToJoin(nodes[1], address(nodes[1]), true), "no majority without it")

	w.down[nodes[2]] = false
	w.join(nodes[1])
	w.down[nodes[1]], w.down[nodes[2]] = false, true // The first is up, and not yet rebuilt.
	says(t, w.askToJoin(nodes[2], address(nodes[2]), true), "no majority without it")
}

func TestALogGivesUpOneDamagedReplicaAtATime(t *testing.T) {
	w := newWorld(t, 3)
	log, lone := w.topic("t", 1, nil), w.topic("lone", 1, new(int32(1)))
	ids := w.view.Placements[log].GetReplicas()
	report := func(log string, id uint64) bool {
		return w.do(func(p *plan) error {
			p.applyReport(&peerpb.Report{Damaged: map[string]*peerpb.Damage{log: {Id: id}}})
			return nil
		})
	}
	equal(t, "the only replica is given up", report(lone, w.view.Placements[lone].GetReplicas()[0]), false)
	equal(t, "the first is given up", report(log, ids[0]), true)
	equal(t, "the second is, meanwhile", report(log, ids[1]), false)
	w.settle()
	equal(t, "the second is, afterwards", report(log, ids[1]), true)
}

func TestAnyHistoryEndsBalanced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, next := newWorld(t, 3), uint64(4)
		for i := range rapid.IntRange(1, 12).Draw(t, "steps") {
			staying := newPlan(w.copy(), w.state).nodes(stays)
			switch step := rapid.IntRange(0, 3).Draw(t, "step"); {
			case step == 0:
				w.join(next)
				next++
			case step == 1 && len(staying) > 1:
				w.remove(rapid.SampledFrom(staying).Draw(t, "leaver"))
			case step == 2:
				w.do(func(p *plan) error { p.balance(); return nil }) // The next step finds moves under way.
			default:
				w.topic(fmt.Sprint("t", i), rapid.Int32Range(1, 80).Draw(t, "partitions"), new(rapid.Int32Range(1, int32(len(staying))).Draw(t, "replicas")))
			}
		}
		w.settle()
		equal(t, "settled", Settled(w.copy(), w.state), true)
		for log, p := range w.view.Placements {
			equal(t, "brokers of "+log, len(stored.NodesOf(p.All())), len(p.GetReplicas()))
		}
		if replicas, _ := w.spread(); slices.Max(replicas) > slices.Min(replicas)+1 {
			t.Fatalf("the brokers have %v replicas", replicas)
		}
	})
}

func TestTheFeatureLevelRisesOnceEveryBrokerIsUpAndKnowsIt(t *testing.T) {
	upgraded := peer.State{Live: true, Level: feature.Release2}
	for name, c := range map[string]struct {
		third peer.State
		want  feature.Level
	}{
		"all are upgraded":           {upgraded, feature.Release2},
		"one runs release 1":         {peer.State{Live: true, Level: feature.Release1}, feature.Release1},
		"one was upgraded, but down": {peer.State{Level: feature.Release2}, feature.Release1},
		"one is of a later release":  {peer.State{Live: true, Level: feature.Latest + 1}, feature.Release2},
	} {
		view := newWorld(t, 3).copy()
		view.Level = feature.Release1
		view.Brokers[4] = &stored.Broker{NodeId: 4} // It is awaited, and has no say.
		p := newPlan(view, func(node uint64) peer.State { return map[uint64]peer.State{1: upgraded, 2: upgraded, 3: c.third}[node] })
		p.raiseLevel()
		if p.Level != c.want || (len(p.changes) > 0) != (c.want > feature.Release1) {
			t.Errorf("%s: the level is %d, with %d changes", name, p.Level, len(p.changes))
		}
	}
}
