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

func TestShareConsumersAreHeldToTheQueuesRules(t *testing.T) {
	const (
		native = "delivered q2 jobs/0/1 =y epoch:3\nprocessed bob @bob #queue jobs/0/1 =y\nack q2 jobs/0/1 epoch:3 id:1"
		shared = "share-opened w1\nacquired w1 @k #queue jobs/0/1 =y\nprocessed k @k #queue jobs/0/1 =y\naccepting w1 jobs/0/1 id:7"
		again  = "\nacquired w1 @k #queue jobs/0/1 =y"
		stored = shared + "\naccepted w1 jobs/0/0 id:7"
	)
	checkChanges(t, sound, map[string]change{
		"a share consumer's work":          {native, stored, nil},
		"an unanswered accept is lost":     {native, shared + again, nil},
		"a confirmed accept is lost":       {native, stored + again, []Kind{CommitBack}},
		"it is lost to a native member":    {native, stored + "\njoin q3 #queue @cid\ndelivered q3 jobs/0/1 =y epoch:3", []Kind{CommitBack}},
		"a late delivery to another":       {native, stored + "\ndelivered q2 jobs/0/1 =y epoch:3", nil},
		"a native member's ack is lost":    {native, stored + "\nacquired w1 @k #queue jobs/0/0 =x", []Kind{CommitBack}},
		"a record that it was never given": {native, "processed k @k #queue jobs/0/1 =y", []Kind{Rewind}},
	})
}
