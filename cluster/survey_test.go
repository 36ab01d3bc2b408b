package cluster

import (
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

var (
	surveyedLog = stored.Log("id", 0)
	threeVoters = []uint64{stored.RaftID(1, 1), stored.RaftID(1, 2), stored.RaftID(1, 3)}
)

// replicaOn returns a broker's report on its replica of a log that has threeVoters.
func replicaOn(node, lastTerm, lastIndex uint64) *peerpb.ReplicaStatus {
	return &peerpb.ReplicaStatus{
		Id: stored.RaftID(1, node), Voters: threeVoters, LastTerm: lastTerm, LastIndex: lastIndex, LogEnd: int64(lastIndex) * 10,
	}
}

func leaderOn(node, term uint64) *peerpb.ReplicaStatus {
	r := replicaOn(node, term, 5)
	r.Leads, r.InSync = term, threeVoters
	return r
}

func damagedOn(node uint64) *peerpb.ReplicaStatus {
	return &peerpb.ReplicaStatus{Id: stored.RaftID(1, node), Error: errs.ToProto(errs.StorageFailed.New("a bad checksum"))}
}

func surveyOf(replicas ...*peerpb.ReplicaStatus) *survey {
	return &survey{replicas: map[string][]*peerpb.ReplicaStatus{surveyedLog: replicas}}
}

func TestAPartitionsStatusFromASurvey(t *testing.T) {
	for name, c := range map[string]struct {
		survey *survey
		leader uint64
		inSync []uint64
		err    string
	}{
		"all are up":              {surveyOf(leaderOn(1, 2), replicaOn(2, 2, 5), replicaOn(3, 2, 5)), 1, []uint64{1, 2, 3}, ""},
		"a follower is down":      {surveyOf(leaderOn(1, 2), replicaOn(3, 2, 5)), 1, []uint64{1, 3}, ""},
		"a follower is damaged":   {surveyOf(leaderOn(1, 2), replicaOn(2, 2, 5), damagedOn(3)), 1, []uint64{1, 2}, ""},
		"two claim to lead":       {surveyOf(leaderOn(1, 2), leaderOn(2, 3), replicaOn(3, 3, 5)), 2, []uint64{1, 2, 3}, ""},
		"the leader is alone":     {surveyOf(leaderOn(1, 2)), 0, nil, "with 1 of its 3 replicas up"},
		"the follower is blank":   {surveyOf(leaderOn(1, 2), replicaOn(2, 0, 0)), 0, nil, "with 2 of its 3 replicas up"},
		"damage leaves no quorum": {surveyOf(leaderOn(1, 2), damagedOn(2)), 0, nil, "a bad checksum"},
	} {
		got := c.survey.describe(&arusv1.Topic{Id: "id"}, 0, &stored.Placement{Replicas: threeVoters})
		if got.GetLeader() != c.leader || !slices.Equal(got.GetInSync(), c.inSync) ||
			(got.GetError() == nil) != (c.err == "") || !strings.Contains(got.GetError().GetMessage(), c.err) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestARecoveryPlanContinuesFromTheBestReplica(t *testing.T) {
	learner := func(node, lastTerm, lastIndex uint64) *peerpb.ReplicaStatus {
		return replicaOn(node+3, lastTerm, lastIndex)
	}
	for name, c := range map[string]struct {
		survey   *survey
		forcedOn uint64
		emptied  bool
		end      int64
	}{
		"a majority is left":               {survey: surveyOf(replicaOn(1, 1, 5), replicaOn(2, 1, 4))},
		"one voter is left":                {survey: surveyOf(replicaOn(2, 1, 4)), forcedOn: 2, end: 40},
		"a later term beats a longer log":  {survey: surveyOf(replicaOn(1, 2, 4), learner(1, 1, 9)), forcedOn: 1, end: 40},
		"in one term, the longer log wins": {survey: surveyOf(replicaOn(1, 2, 4), learner(1, 2, 9)), forcedOn: 4, end: 90},
		"nothing is left":                  {survey: surveyOf(), emptied: true},
		"only a blank replica is left":     {survey: surveyOf(replicaOn(1, 0, 0)), emptied: true},
		"only a damaged replica is left":   {survey: surveyOf(damagedOn(1))},
		"a damaged replica and a learner":  {survey: surveyOf(damagedOn(1), learner(1, 1, 9))},
		"a damaged replica and a voter":    {survey: surveyOf(damagedOn(1), replicaOn(2, 1, 4)), forcedOn: 2, end: 40},
	} {
		s := &survivors{c.survey, map[string]*stored.Placement{surveyedLog: {Replicas: threeVoters, Version: 7}}}
		plan := s.planRecovery(false)
		var forcedOn uint64
		for node := range plan.forced {
			forcedOn = node
		}
		end, changed := plan.ends[surveyedLog]
		if forcedOn != c.forcedOn || (plan.empty[surveyedLog] == 7) != c.emptied || end != c.end || changed != (c.emptied || c.forcedOn != 0) {
			t.Errorf("%s: got %+v", name, plan)
		}
		if stores := s.planRecovery(true); len(stores.ends) > 0 {
			t.Errorf("%s: the plan for the key-value stores has a partition: %+v", name, stores)
		}
	}
}
