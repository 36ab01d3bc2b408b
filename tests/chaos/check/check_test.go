package check

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

// sound is a history with no fault. An event is its op and its who, then fields: a group as #name,
// a member as @name, a place as topic/partition/offset, a value as =value, a handler's input as <value, and name:number.
const sound = `
send p log/0/0 =a
stored p log/0/0 =a
send p log/0/0 =b
stored p log/0/1 =b
send p log/0/0 =c
refused p =c
send p log/0/0 =d
unknown p =d
join s1 #stream @ann
assigned s1 log/0/0 epoch:1
delivered s1 log/0/0 =a epoch:1
delivered s1 log/0/1 =b epoch:1
processed ann @ann #stream log/0/0 =a
commit s1 log/0/1 epoch:1 id:1
confirmed s1 id:1
release s1 epoch:1 id:2
join s2 #stream @bob
assigned s2 log/0/1 epoch:2
delivered s2 log/0/1 =b epoch:2
failed bob @bob #stream log/0/1 =b
fail s2 log/0/1 epoch:2 id:1
confirmed s2 id:1
ask run #stream
position run #stream log/0/2
letters run #stream log/0/1
read r log/0/0 =a
read r log/0/1 =b
send p jobs/0/0 =x
stored p jobs/0/0 =x
send p jobs/0/0 =y
stored p jobs/0/1 =y
join q1 #queue @ann
delivered q1 jobs/0/0 =x epoch:3
processed ann @ann #queue jobs/0/0 =x
ack q1 jobs/0/0 epoch:3 id:1
confirmed q1 id:1
join q2 #queue @bob
delivered q2 jobs/0/1 =y epoch:3
processed bob @bob #queue jobs/0/1 =y
ack q2 jobs/0/1 epoch:3 id:1
kept run log/0/0 =a
kept run log/0/1 =b
start run jobs/0/2
dead-letter run #stream log/0/1 =b id:0
replica one log/0/0 sum:1
replica two log/0/0 sum:1
` + soundKafka

func parse(t *testing.T, text string) (events []history.Event) {
	var now time.Duration
	for line := range strings.Lines(strings.TrimSpace(text)) {
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		now += time.Millisecond
		e := history.Event{Op: history.Op(fields[0]), Who: fields[1], Line: len(events) + 1}
		var input string
		for _, field := range fields[2:] {
			name, number, _ := strings.Cut(field, ":")
			n, _ := strconv.ParseUint(number, 10, 64)
			switch place := strings.Split(field, "/"); {
			case field[0] == '#':
				e.Group = field[1:]
			case field[0] == '@':
				e.Member = field[1:]
			case field[0] == '=':
				e.Key, e.Value = "k", field[1:]
			case field[0] == '<':
				input = field[1:]
			case field[0] == '~':
				e.Route = field[1:]
			case field[0] == '^':
				e.TopicID = field[1:]
			case field[0] == '"':
				e.Text = field[1:]
			case field == "redriven":
				e.IsRedriven = true
			case name == "count":
				e.Count = int(n)
			case len(place) == 3:
				e.Topic, e.Partition, e.Offset = place[0], int32(place[1][0]-'0'), int64(place[2][0]-'0')
			case name == "epoch":
				e.Epoch = n
			case name == "id":
				e.ID = n
			case name == "sum":
				e.Text = number
			case name == "seconds":
				now += time.Duration(n) * time.Second
			default:
				t.Fatal("no such field: ", field)
			}
		}
		if e.At = now; e.Op == history.Ack || e.Op == history.Accepting {
			e.Offsets = []int64{e.Offset}
		}
		if e.Op == history.Emitting {
			e.Key = input
		}
		events = append(events, e)
	}
	return events
}

func TestEachKindIsFoundAndNothingElse(t *testing.T) {
	const end = "replica two log/0/0 sum:1"
	checkChanges(t, sound, map[string]change{
		"nothing":                         {},
		"a lost record":                   {"kept run log/0/1 =b\n", "", []Kind{Lost}},
		"a repeat":                        {end, "kept run log/0/2 =a", []Kind{Duplicate, Unfinished}},
		"another value":                   {"read r log/0/1 =b", "read r log/0/1 =d", []Kind{TwoValues}},
		"a refused record":                {end, "refused p =a", []Kind{RefusedAppears}},
		"a stranger":                      {"read r log/0/1 =b", "read r log/0/1 =z", []Kind{Invented}},
		"stored out of order":             {"send p log/0/0 =a\nstored p log/0/0 =a\nsend p log/0/0 =b", "send p log/0/0 =b\nsend p log/0/0 =a\nstored p log/0/0 =a", []Kind{KeyOrder}},
		"a key handled out of order":      {"processed ann @ann #queue jobs/0/0 =x", "processed bob @bob #queue jobs/0/1 =y\nprocessed ann @ann #queue jobs/0/0 =x", []Kind{KeyOrder, Rewind}},
		"a skip":                          {"delivered s1 log/0/0 =a epoch:1\n", "", []Kind{Skip, Rewind}},
		"a skip on resuming":              {"release s1", "join s3 #stream @ann\nassigned s3 log/0/3 epoch:1\nrelease s3", []Kind{Skip}},
		"a rewind":                        {end, "delivered s2 log/0/1 =b epoch:2", []Kind{Rewind}},
		"a reader's rewind":               {end, "read r log/0/1 =b", []Kind{Rewind}},
		"a stale commit":                  {end, "commit s1 log/0/1 epoch:1 id:3\nconfirmed s1 id:3", []Kind{StaleCommit}},
		"a stale commit refused":          {end, "commit s1 log/0/1 epoch:1 id:3\ndenied s1 id:3", nil},
		"a late confirmation":             {"confirmed s1 id:1\nrelease s1 epoch:1 id:2\njoin s2 #stream @bob\nassigned s2 log/0/1 epoch:2", "release s1 epoch:1 id:2\njoin s2 #stream @bob\nassigned s2 log/0/1 epoch:2\nconfirmed s1 id:1", nil},
		"a commit behind":                 {"release s1", "commit s1 log/0/0 epoch:1 id:9\nconfirmed s1 id:9\nrelease s1", []Kind{CommitBack}},
		"one that is only confirmed late": {"commit s1 log/0/1 epoch:1 id:1\nconfirmed s1 id:1", "commit s1 log/0/0 epoch:1 id:9\ncommit s1 log/0/1 epoch:1 id:1\nconfirmed s1 id:1\nconfirmed s1 id:9", nil},
		"an epoch that begins back":       {end, "assigned s2 log/0/0 epoch:4", []Kind{CommitBack}},
		"a position that goes back":       {end, "ask run #stream\nposition run #stream log/0/1", []Kind{CommitBack}},
		"an ack that is forgotten":        {"join q2 #queue @bob", "join q3 #queue @cy\ndelivered q3 jobs/0/0 =x epoch:3\nleave q3\njoin q2 #queue @bob", []Kind{CommitBack}},
		"a commit ahead":                  {"commit s1 log/0/1", "commit s1 log/0/2", []Kind{CommitAhead, CommitBack}},
		"an ack ahead":                    {"processed ann @ann #queue jobs/0/0 =x\nack q1 jobs/0/0 epoch:3 id:1", "ack q1 jobs/0/0 epoch:3 id:1\nprocessed ann @ann #queue jobs/0/0 =x", []Kind{CommitAhead}},
		"a partition taken":               {"release s1 epoch:1 id:2\n", "", []Kind{TwoOwners}},
		"one taken as it is revoked":      {"release s1 epoch:1 id:2", "revoking s1 epoch:1", []Kind{TwoOwners}},
		"one taken from the silent":       {"release s1 epoch:1 id:2", "ask run #stream seconds:3", nil},
		"a key in two hands":              {"ack q1 jobs/0/0 epoch:3 id:1\n", "", []Kind{TwoOwners}},
		"a record passed over":            {"processed bob @bob #queue jobs/0/1 =y\n", "", []Kind{Unfinished}},
		"two dead letters":                {end, "dead-letter run #stream log/0/1 =b id:0", []Kind{LetterTwice}},
		"a late dead letter":              {"letters run #stream log/0/1", "letters run #stream log/0/0", []Kind{LetterLate}},
		"a baseless dead letter":          {end, "dead-letter run #stream log/0/0 =a id:0", []Kind{LetterBaseless}},
		"an early expiry":                 {"dead-letter run #stream log/0/1 =b id:0", `dead-letter run #stream log/0/1 =b id:0 "expired`, []Kind{ExpiredEarly}},
		"replicas that differ":            {end, "replica two log/0/0 sum:2", []Kind{ReplicasDiffer}},
		"a crash":                         {end, "broke one", []Kind{Broke}},
		"a stuck run":                     {end, "stuck run", []Kind{NoProgress}},
	})
}

// A change replaces a part of a sound history, and has the kinds that the checker must then find.
type change struct {
	from, to string
	want     []Kind
}

func checkChanges(t *testing.T, sound string, changes map[string]change) {
	t.Helper()
	for name, c := range changes {
		if !strings.Contains(sound, c.from) {
			t.Fatalf("%s: the history lacks %q", name, c.from)
		}
		found := History(parse(t, strings.Replace(sound, c.from, c.to, 1))).Anomalies
		got, want := slices.Sorted(maps.Keys(found)), append([]Kind{TooLittle}, c.want...) // A run this short proves nothing.
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
