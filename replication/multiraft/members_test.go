package multiraft

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/stored"
)

// ids reads replicas such as "1 2'": a node id, and a prime for each time that it was rebuilt.
func ids(text string) (all []uint64) {
	for name := range strings.FieldsSeq(text) {
		all = append(all, stored.RaftID(uint64(len(name)), uint64(name[0]-'0')))
	}
	return all
}

func names(ids []uint64) string {
	var all []string
	for _, id := range ids {
		all = append(all, fmt.Sprint(stored.NodeOf(id), strings.Repeat("'", int(stored.SerialOf(id))-1)))
	}
	return strings.Join(all, " ")
}

func TestMembersMoveOneSafeStepAtATime(t *testing.T) {
	const leader, version = "1", 5
	for name, c := range map[string]struct {
		voters, learners, target, unfit string
		newer                           int    // by how much the target's version is
		want                            string // voters|learners
	}{
		"nothing to do":                           {voters: "1 2 3", target: "3 2 1", want: "stay"},
		"an older target is ignored":              {voters: "1 2 3", target: "1 2", newer: -1, want: "stay"},
		"a newer version is recorded":             {voters: "1 2 3", target: "2 1 3", newer: 1, want: "1 2 3|"},
		"a newcomer learns, however fit":          {voters: "1", target: "1 2 3", newer: 1, want: "1|2"},
		"a second newcomer need not wait":         {voters: "1", learners: "2", target: "1 2 3", unfit: "2", want: "1|2 3"},
		"a learner that is behind does not vote":  {voters: "1", learners: "2", target: "1 2", unfit: "2", want: "stay"},
		"fit learners vote one at a time":         {voters: "1", learners: "2 3", target: "1 2 3", want: "1 2|3"},
		"a fit learner passes an unfit one":       {voters: "1", learners: "2 3", target: "1 2 3", unfit: "2", want: "1 3|2"},
		"an unwanted learner goes":                {voters: "1 2", learners: "3", target: "1 2", newer: 1, want: "1 2|"},
		"a move adds before it removes":           {voters: "1 2 3", target: "1 2 4", newer: 1, want: "1 2 3|4"},
		"a voter stays until the new one votes":   {voters: "1 2 3", learners: "4", target: "1 2 4", unfit: "4", want: "stay"},
		"and then goes":                           {voters: "1 2 3 4", target: "1 2 4", want: "1 2 4|"},
		"voters go one at a time":                 {voters: "1 2 3", target: "1", want: "1 3|"},
		"a voter stays if the rest need it":       {voters: "1 2 3", target: "1 2", unfit: "2", want: "stay"},
		"one that is down may go":                 {voters: "1 2 3", target: "1 2", unfit: "3", want: "1 2|"},
		"a rebuilt replica's old id goes first":   {voters: "1 2 3", target: "1 2 3'", unfit: "3 3'", want: "1 2|"},
		"unless the rest could not go on":         {voters: "1 2 3", target: "1 2 3'", unfit: "2 3'", want: "stay"},
		"its new id then learns":                  {voters: "1 2", target: "1 2 3'", want: "1 2|3'"},
		"a learner that is rebuilt goes too":      {voters: "1 2", learners: "3", target: "1 2 3'", want: "1 2|"},
		"a voter that works outstays a learner":   {voters: "1 2 3", learners: "4", target: "1 2 3' 4", unfit: "4", want: "stay"},
		"one that does not work need not":         {voters: "1 2 3", learners: "4", target: "1 2 3' 4", unfit: "3 4", want: "1 2|4"},
		"the leader never removes itself":         {voters: "1 2 3", target: "2 3", newer: 1, want: "leave"},
		"the leader goes last":                    {voters: "1 2 3", target: "3", want: "1 3|"},
		"the leader stays for an unfit successor": {voters: "1 2", target: "2", unfit: "2", want: "stay"},
	} {
		t.Run(name, func(t *testing.T) {
			members := &stored.Membership{Voters: ids(c.voters), Learners: ids(c.learners), Version: version}
			target := &stored.Placement{Replicas: ids(c.target), Version: uint64(version + c.newer)}
			next, leave := nextMembers(members, target, ids(leader)[0], func(id uint64) bool { return !slices.Contains(ids(c.unfit), id) })
			got := "stay"
			switch {
			case leave:
				got = "leave"
			case next != nil:
				got = names(next.GetVoters()) + "|" + names(next.GetLearners())
			}
			if got != c.want || next != nil && (leave || next.GetVersion() != target.GetVersion()) {
				t.Errorf("got %q (%v), want %q at version %d", got, next, c.want, target.GetVersion())
			}
			if names(members.GetVoters()) != c.voters || names(members.GetLearners()) != c.learners {
				t.Errorf("the members were changed in place, to %v", members)
			}
		})
	}
}
