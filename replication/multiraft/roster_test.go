package multiraft

import (
	"testing"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/peer"
)

// A fakeCluster is a membership and the state of its brokers, by node id.
type fakeCluster struct {
	membership *stored.Membership
	brokers    map[uint64]peer.State
}

func (c *fakeCluster) Members() *stored.Membership  { return c.membership }
func (c *fakeCluster) State(node uint64) peer.State { return c.brokers[node] }

// newRoster returns the roster of replica 1, in a group of voters whose brokers are all live.
func newRoster(voters, target string) (*roster, *fakeCluster) {
	c := &fakeCluster{membership: &stored.Membership{Voters: ids(voters)}, brokers: map[uint64]peer.State{}}
	for _, id := range ids(voters) {
		c.brokers[stored.NodeOf(id)] = peer.State{Live: true}
	}
	return &roster{self: ids("1")[0], storage: c, network: c, target: &stored.Placement{Replicas: ids(target)}}, c
}

func TestVotersArePreferredInTheTargetsOrder(t *testing.T) {
	r, _ := newRoster("1 2 3", "4 3 2") // 4 does not vote yet, and 1 is to be removed.
	if got := names(r.byPreference()); got != "3 2 1" {
		t.Fatalf("the order is %s", got)
	}
}

func TestRankCountsOnlyPreferredVotersThatCouldLead(t *testing.T) {
	for name, c := range map[string]struct {
		preferred peer.State
		want      int
	}{
		"live":     {peer.State{Live: true}, 2},
		"down":     {peer.State{}, 1},
		"draining": {peer.State{Live: true, Draining: true}, 1},
	} {
		r, cluster := newRoster("1 2 3", "3 2 1")
		cluster.brokers[3] = c.preferred
		if got := r.rank(); got != c.want {
			t.Errorf("with a preferred voter that is %s, the rank is %d, not %d", name, got, c.want)
		}
	}
}

func TestWhatAQuorumCanDo(t *testing.T) {
	var (
		up       = peer.State{Live: true}
		down     = peer.State{}
		draining = peer.State{Live: true, Draining: true}
		full     = peer.State{Live: true, Full: true}
		fuller   = peer.State{Live: true, Full: true, FullForDeadLetters: true}
	)
	type answers struct{ live, staysUp, room, roomForDeadLetters bool }
	for name, c := range map[string]struct {
		second, third peer.State
		want          answers
	}{
		"one is down":                   {up, down, answers{true, true, true, true}},
		"two are down":                  {down, down, answers{false, false, true, true}},
		"one is down and one drains":    {draining, down, answers{true, false, true, true}},
		"one is full":                   {up, full, answers{true, true, true, true}},
		"one is down and one is full":   {full, down, answers{true, true, false, true}},
		"two are full for dead letters": {fuller, fuller, answers{true, true, false, false}},
	} {
		r, cluster := newRoster("1 2 3", "1 2 3")
		cluster.brokers[2], cluster.brokers[3] = c.second, c.third
		got := answers{r.quorumLive(), r.quorumStaysUp(), r.quorumHasRoom(partitions.Ordinary), r.quorumHasRoom(partitions.DeadLetter)}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
