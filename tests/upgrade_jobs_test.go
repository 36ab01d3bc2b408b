package tests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

const (
	jobsTopic = "jobs"
	jobKeys   = 7
	// jobsPerSend is how many records are sent at once.
	jobsPerSend = 4
	// maxJobBacklog is about how many jobs a group may have yet to begin.
	maxJobBacklog = 100
)

// jobGroups has the mode of each group that reads the jobs.
var jobGroups = map[string]string{"workers": "queue", "auditors": "stream"}

// A jobLoad is a workload that uses only an earlier release's Go client and command line: a producer,
// an until-acked topic, and a group of each mode. The members fail every poison job, which is then a dead letter.
type jobLoad struct {
	cluster  *cluster
	release  release
	producer *actor
	members  map[string][]*actor // by group
	stop     func()              // ends the sending
	redriven int64               // how many dead letters of each group have been redriven

	mu       sync.Mutex
	sent     []payload // a job's number is its place here
	poisoned int64     // how many of them are poison
}

func (c *cluster) startJobs(old release) *jobLoad {
	t := c.t
	t.Helper()
	j := &jobLoad{cluster: c, release: old, members: map[string][]*actor{}}
	d := startDriverAt(t, "go", old.driver())
	old.run(t, c.nodes[0].Addr, "topic", "create", jobsTopic, "--partitions", "3", "--retention", "until-acked")
	for group, mode := range jobGroups {
		old.run(t, c.nodes[0].Addr, "group", "create", group, "--mode", mode, "--bind", jobsTopic, "--max-attempts", "1")
		for _, n := range c.nodes[1:] {
			member := d.open(t, fmt.Sprint(group, " on broker ", n.id), "join", fields{
				"server": n.Addr, "topic": jobsTopic, "group": group, "session_timeout_ms": patience.Milliseconds(),
			})
			j.members[group] = append(j.members[group], member)
		}
	}
	j.producer = d.open(t, "the producer of jobs", "produce", fields{"server": c.nodes[0].Addr, "topic": jobsTopic, "compression": "zstd"})
	j.producer.await("opened", 1)

	ctx, cancel := context.WithCancel(t.Context())
	var sender sync.WaitGroup
	j.stop = func() {
		cancel()
		sender.Wait()
	}
	t.Cleanup(j.stop)
	sender.Go(func() { every(ctx, 100*time.Millisecond, j.sendIfKeptUp) })
	return j
}

// sendIfKeptUp sends more jobs unless a group is far behind. A queue settles one job of a key at a time, so
// on a busy machine a fixed rate would build a backlog that it never clears.
func (j *jobLoad) sendIfKeptUp() {
	j.mu.Lock()
	sent := len(j.sent)
	j.mu.Unlock()
	for _, members := range j.members {
		calls := 0
		for _, member := range members {
			calls += len(member.seen("record"))
		}
		if sent-calls > maxJobBacklog {
			return
		}
	}
	j.send("job")
}

// send sends some jobs with this value, and does not wait for them.
func (j *jobLoad) send(value string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	first := len(j.sent)
	for n := first; n < first+jobsPerSend; n++ {
		j.sent = append(j.sent, payload{
			Key:     fmt.Append(nil, "key-", n%jobKeys),
			Value:   []byte(value),
			Headers: []payloadHeader{{Name: "number", Value: fmt.Append(nil, n)}},
		})
	}
	if value == "poison" {
		j.poisoned += jobsPerSend
	}
	j.producer.beginSend(j.sent[first:])
}

func jobNumber(t testing.TB, job payload) int {
	t.Helper()
	equal(t, "headers of a job", len(job.Headers), 1)
	n, err := strconv.Atoi(string(job.Headers[0].Value))
	check(t, err)
	return n
}

// redriveAndPoison redrives every dead letter, which fails again, and adds new ones.
func (j *jobLoad) redriveAndPoison() {
	t := j.cluster.t
	t.Helper()
	for group := range jobGroups {
		answer := j.release.run(t, j.cluster.anyLive().Addr, "dlq", "redrive", group, "--output", "json")
		equal(t, "the redrive of "+group, answer, fmt.Sprintf(`{"group":%q,"redriven":%d}`+"\n", group, j.poisoned))
	}
	j.redriven += j.poisoned
	j.send("poison")
	j.awaitDeadLetters()
}

// awaitDeadLetters waits until each poison job is a dead letter of each group. The ends
// of the group's own topics then show whether any was stored or redriven twice.
func (j *jobLoad) awaitDeadLetters() {
	c, t := j.cluster, j.cluster.t
	t.Helper()
	var want []int
	j.mu.Lock()
	for n, job := range j.sent {
		if string(job.Value) == "poison" {
			want = append(want, n)
		}
	}
	j.mu.Unlock()

	for group := range jobGroups {
		c.await("each poison job is one dead letter of "+group, func() error {
			j.handled(group) // It fails the test if a member has failed.
			response, err := ask(t, c.anyLive().admin.ListDeadLetters, &arusv1.ListDeadLettersRequest{Group: group})
			var got []int
			for _, letter := range response.GetDeadLetters() {
				header := letter.GetRecord().GetHeaders()[0]
				got = append(got, jobNumber(t, payload{Headers: []payloadHeader{{Value: header.GetValue()}}}))
			}
			slices.Sort(got)
			return errors.Join(err, unless(slices.Equal(got, want), "the dead letters are jobs %v, and not %v", got, want))
		})
		equal(t, "dead letters ever stored for "+group, c.partitions(names.DeadLetterTopic(group))[0].GetEndOffset(), j.poisoned+j.redriven)
		if j.redriven > 0 {
			equal(t, "records ever redriven for "+group, c.partitions(names.RetryTopic(group))[0].GetEndOffset(), j.redriven)
		}
	}
}

// handled returns the calls of a group's handlers so far, for each member in their order.
func (j *jobLoad) handled(group string) (calls [][]event) {
	j.cluster.t.Helper()
	for _, member := range j.members[group] {
		calls = append(calls, member.soFar("record"))
	}
	return calls
}

// A jobPlace is where a job is stored.
type jobPlace struct {
	partition int
	offset    int64
}

// verify stops the load, and checks that each job was stored once and in order, and that each group got it.
func (j *jobLoad) verify() {
	c, t := j.cluster, j.cluster.t
	t.Helper()
	j.stop()
	acknowledged := map[jobPlace]bool{}
	for _, send := range j.producer.await("sent", j.producer.sends) {
		for _, result := range send.Results {
			equal(t, "the error of a send", result.Message, "")
			acknowledged[jobPlace{result.Partition, result.Offset}] = true
		}
	}
	j.producer.close()
	equal(t, "distinct offsets that were acknowledged", len(acknowledged), len(j.sent))

	for group := range jobGroups {
		c.await(group+" has finished", func() error {
			response, err := ask(t, c.anyLive().admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group})
			return errors.Join(err, unless(response.GetSummary().GetLag() == 0, "it is %v", response))
		})
		for _, member := range j.members[group] {
			member.close()
		}
		j.verifyGroup(group, acknowledged)
	}
	j.awaitDeadLetters()

	var stored int64
	for _, p := range c.awaitPartitions(jobsTopic, "has dropped its records", func(p *arusv1.PartitionStatus) bool {
		return p.GetStartOffset() == p.GetEndOffset()
	}) {
		stored += p.GetEndOffset()
	}
	equal(t, "jobs ever stored", stored, int64(len(j.sent)))
}

func (j *jobLoad) verifyGroup(group string, acknowledged map[jobPlace]bool) {
	t := j.cluster.t
	t.Helper()
	places := map[int]jobPlace{} // by job
	for _, call := range slices.Concat(j.handled(group)...) {
		n, place := jobNumber(t, call.Record), jobPlace{call.Partition, call.Offset}
		equal(t, fmt.Sprint("job ", n, " in ", group), call.Record.String(), j.sent[n].String())
		if earlier, seen := places[n]; seen {
			equal(t, fmt.Sprint("the place of job ", n, " when ", group, " got it again"), place, earlier)
		}
		places[n] = place
	}
	for n := range j.sent {
		place, handled := places[n]
		if !handled {
			t.Fatalf("%s never got job %d", group, n)
		}
		if !acknowledged[place] {
			t.Fatalf("%s got job %d at %v, where none was acknowledged", group, n, place)
		}
		if n < jobKeys {
			continue
		}
		if before := places[n-jobKeys]; before.partition != place.partition || before.offset >= place.offset {
			t.Fatalf("job %d is at %v, and the one of its key before it at %v", n, place, before)
		}
	}
}
