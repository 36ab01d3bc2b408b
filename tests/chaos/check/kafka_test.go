package check

import "testing"

// soundKafka has what the Kafka groups do in the sound history.
const soundKafka = `
offsets-asked wire id:1
offset-shown wire #classic log/0/0 id:1
polled k #classic log/0/0 =a
offset-commit wire #classic log/0/1 id:2
offset-committed wire log/0/0 id:2
polled k #classic log/0/1 =b
offset-commit wire #classic log/0/2 id:3
offset-committed wire log/0/0 id:3
offsets-asked run id:4
offset-shown run #classic log/0/2 id:4
polled k #kip-848 log/0/0 =a
polled k #kip-848 log/0/1 =b
`

func TestKafkaGroupsAreHeldToTheRules(t *testing.T) {
	const (
		last     = "polled k #kip-848 log/0/1 =b"
		showsOne = "\noffsets-asked run id:9\noffset-shown run #classic log/0/1 id:9"
		backTo1  = "\noffset-commit wire #classic log/0/1 id:8"
	)
	checkChanges(t, sound, map[string]change{
		"another value":              {last, "polled k #kip-848 log/0/1 =d", []Kind{TwoValues}},
		"a skip":                     {"polled k #kip-848 log/0/0 =a\n", "", []Kind{Skip}},
		"a repeat":                   {last, last + "\npolled k #kip-848 log/0/0 =a", nil},
		"a group that stops short":   {last, "", []Kind{Unfinished}},
		"the last commit is lost":    {last, last + showsOne, []Kind{CommitLost}},
		"every commit is lost":       {"run #classic log/0/2 id:4", "run #classic log/0/0 id:4", []Kind{CommitLost}},
		"an offset that nobody sent": {"run #classic log/0/2 id:4", "run #classic log/0/3 id:4", []Kind{CommitInvented}},
		"another group's offset":     {"run #classic log/0/2 id:4", "run #kip-848 log/0/2 id:4", []Kind{CommitInvented}},
		"a commit back":              {last, last + backTo1 + "\noffset-committed wire log/0/0 id:8" + showsOne, nil},
		"a fenced commit is stored":  {last, last + backTo1 + "\noffset-fenced wire log/0/0 id:8" + showsOne, []Kind{CommitLost}},
		"an unanswered commit that arrives late": {
			"offset-committed wire log/0/0 id:2\npolled k #classic log/0/1 =b",
			"polled k #classic log/0/1 =b\noffset-commit wire #classic log/0/2 id:7\noffset-committed wire log/0/0 id:7" + showsOne, nil,
		},
		"an answer that is late": {
			"offset-committed wire log/0/0 id:3",
			"offsets-asked run id:9\noffset-committed wire log/0/0 id:3\noffset-shown run #classic log/0/1 id:9", nil,
		},
	})
}
