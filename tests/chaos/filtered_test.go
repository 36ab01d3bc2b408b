package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/tests/chaos/history"
)

// What the filtered groups are for. Each purpose has a group of each mode.
const (
	forSeeks    = "seeks"
	forRedrives = "redrives"
	forRejects  = "rejects"
	forRemakes  = "remakes"
)

const eventPartitions = 2

// modes has the mode of each main group, whose name is that of its mode.
var modes = map[string]arusv1.GroupMode{history.StreamGroup: arusv1.GroupMode_GROUP_MODE_STREAM, history.QueueGroup: arusv1.GroupMode_GROUP_MODE_QUEUE}

func groupsFor(purpose string) []string { return []string{purpose + "-stream", purpose + "-queue"} }

// filtered is a second, light workload: groups whose bindings have a filter, with members in this process.
// The operations act on these groups and their topics.
type filtered struct {
	*run
	client *arus.Client
	events *arusv1.Topic
	serial atomic.Uint64 // makes values, names and ids unique

	mu     sync.Mutex
	groups []string
	ends   map[partitionID]int64 // the offset after the last record that was acknowledged
}

type partitionID struct {
	topicID   string
	partition int32
}

func (r *run) newFiltered() *filtered {
	f := &filtered{run: r, ends: map[partitionID]int64{}}
	f.client = f.newClient(r.brokers...)
	f.awaitTopic(history.Remade, 1)
	f.events = f.awaitTopic(history.Events, eventPartitions)
	for name, mode := range modes {
		f.addGroup(forSeeks+"-"+name, mode, history.Events)
		f.addGroup(forRedrives+"-"+name, mode, history.Events)
		f.addGroup(forRejects+"-"+name, mode, history.Events)
		f.addGroup(forRemakes+"-"+name, mode, history.Remade)
	}
	f.fillRemadeTopic(1)
	return f
}

// newClient returns a client of these brokers, which is closed when the run ends.
func (f *filtered) newClient(brokers ...*broker) *arus.Client {
	config := arus.Config{Logger: slog.New(slog.NewTextHandler(f.clientLog, nil))}
	for _, i := range rand.Perm(len(brokers)) {
		config.Servers = append(config.Servers, brokers[i].front.Addr())
	}
	client, err := arus.NewClient(config)
	if err != nil {
		panic(err) // The addresses are the run's own.
	}
	context.AfterFunc(f.ctx, func() { client.Close() })
	return client
}

// refusedAs reports whether a call of a stub was refused for this reason.
func refusedAs(err error, reason errs.Reason) bool {
	refusal, answered := errs.FromConnect(err)
	return answered && errors.Is(refusal, reason)
}

// ensureTopic makes a topic unless it exists, and returns it.
func (f *filtered) ensureTopic(name string, partitions int32) (*arusv1.Topic, error) {
	admin := f.anyBroker().admin
	created, err := call(f.run, admin.CreateTopic, &arusv1.CreateTopicRequest{Name: name, Config: &arusv1.TopicConfig{
		Partitions: &partitions,
		Retention:  &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}},
	}})
	if !refusedAs(err, errs.TopicExists) {
		return created.GetTopic(), err
	}
	described, err := call(f.run, admin.DescribeTopic, &arusv1.DescribeTopicRequest{Name: name})
	return described.GetTopic(), err
}

func (f *filtered) awaitTopic(name string, partitions int32) (topic *arusv1.Topic) {
	f.await("topic "+name+" is made", func() (err error) {
		topic, err = f.ensureTopic(name, partitions)
		return err
	})
	return topic
}

// addGroup makes a group with one filtered binding, and starts a member. Only a rejection makes a dead letter in it.
func (f *filtered) addGroup(name string, mode arusv1.GroupMode, topic string) {
	f.await("group "+name+" is made", func() error {
		_, err := call(f.run, f.anyBroker().admin.CreateGroup, &arusv1.CreateGroupRequest{
			Name:     name,
			Mode:     mode,
			Config:   &arusv1.GroupConfig{MaxAttempts: new(int32(0))},
			Bindings: []*arusv1.Binding{{Topic: topic, Start: arus.Latest().Proto(), Filter: &arusv1.Filter{Route: new(history.Filter)}}},
		})
		return unless(err == nil || refusedAs(err, errs.GroupExists), "%v", err)
	})
	f.Add(history.Event{Op: history.Bound, Who: "run", Group: name, Topic: topic})
	f.mu.Lock()
	f.groups = append(f.groups, name)
	f.mu.Unlock()

	// The member names its topic, so a broker that took its rejoin for a first join would bind that with no filter.
	config := arus.ConsumerConfig{
		Group: name, Topics: []string{topic}, MemberID: "member",
		SessionTimeout: history.SessionTimeout, ProgressTimeout: history.ProgressTimeout,
		OnGap: func(gap arus.Gap) { f.broke(name, gap) },
	}
	f.await("group "+name+" has a member", func() error {
		ctx, cancel := context.WithTimeout(f.ctx, callTimeout)
		defer cancel()
		member, err := f.client.NewConsumer(ctx, config, f.handler(name))
		if err == nil {
			f.tasks.Go(func() { f.superviseMember(name, member) })
		}
		return err
	})
}

func (f *filtered) superviseMember(group string, member *arus.Consumer) {
	<-member.Done() // The end of the run closes its client.
	if f.ctx.Err() == nil {
		f.broke("the member of "+group, member.Err())
	}
}

func (f *filtered) handler(group string) arus.Handler {
	return func(_ context.Context, r *arus.Record) error {
		e := history.Event{
			Op: history.Handled, Who: "member", Group: group, IsRedriven: r.Redriven,
			Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Value: string(r.Value), Route: r.Route,
		}
		if strings.HasPrefix(group, forRedrives) && strings.HasSuffix(e.Value, history.Rejected) {
			e.Op = history.GaveUp
			f.Add(e)
			return arus.Reject(errors.New("rejected"))
		}
		if strings.HasPrefix(group, forRejects) && strings.HasSuffix(e.Value, stuckSuffix) {
			e.Op = history.GaveUp
			f.Add(e)
			time.Sleep(50 * time.Millisecond) // So a rejection finds the record held as often as waiting.
			return arus.RetryAfter(errStuck, 50*time.Millisecond)
		}
		f.Add(e)
		time.Sleep(time.Millisecond) // So a second seek finds the group still at work after the first.
		return nil
	}
}

// publishEvents sends records to the topic of events until ctx ends.
func (f *filtered) publishEvents(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, f.Pace(100*time.Millisecond)) {
		_ = f.publish(f.anyBroker(), f.events, 3) // The history has what was acknowledged.
	}
}

// publish sends one batch through a broker, once, and has the broker place its keys.
func (f *filtered) publish(through *broker, topic *arusv1.Topic, count int) error {
	return f.publishEnding(through, topic, count, func(n uint64) string {
		if n%5 == 0 {
			return history.Rejected
		}
		return ""
	})
}

// publishEnding is publish for values that end in the suffix for their serial numbers.
func (f *filtered) publishEnding(through *broker, topic *arusv1.Topic, count int, suffix func(n uint64) string) error {
	batch := new(arusv1.Batch)
	for range count {
		n := f.serial.Add(1)
		value := fmt.Sprint("event-", n, suffix(n))
		batch.Records = append(batch.Records, &arusv1.Record{
			Key: fmt.Append(nil, "k", rand.N(history.Keys)), Value: []byte(value), Route: history.Routes[n%uint64(len(history.Routes))],
		})
		f.Add(history.Event{Op: history.Publishing, Who: through.String(), Topic: topic.GetName(), Value: value})
	}
	response, err := call(f.run, through.api.Publish, &arusv1.PublishRequest{Topic: topic.GetName(), TopicId: topic.GetId(), Batch: batch})
	for _, outcome := range response.GetOutcomes() {
		if outcome.GetStored() != nil {
			f.notePublished(through, topic, recordsOf(outcome, batch), outcome.GetStored())
		}
	}
	return err
}

// recordsOf returns those of a batch's records that an outcome is about.
func recordsOf(outcome *arusv1.Outcome, batch *arusv1.Batch) (records []*arusv1.Record) {
	if len(outcome.GetPlaces()) == 0 {
		return batch.GetRecords()
	}
	for _, place := range outcome.GetPlaces() {
		records = append(records, batch.GetRecords()[place])
	}
	return records
}

func (f *filtered) notePublished(through *broker, topic *arusv1.Topic, records []*arusv1.Record, stored *arusv1.Stored) {
	for i, r := range records {
		f.Add(history.Event{
			Op: history.Published, Who: through.String(), Topic: topic.GetName(), TopicID: topic.GetId(),
			Partition: stored.GetPartition(), Offset: stored.GetBaseOffset() + int64(i),
			Key: string(r.GetKey()), Value: string(r.GetValue()), Route: r.GetRoute(),
		})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	p := partitionID{topic.GetId(), stored.GetPartition()}
	f.ends[p] = max(f.ends[p], stored.GetBaseOffset()+int64(len(records)))
}

func (f *filtered) end(topic *arusv1.Topic, partition int32) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ends[partitionID{topic.GetId(), partition}]
}

func (f *filtered) describe(group string) (*arusv1.DescribeGroupResponse, error) {
	return call(f.run, f.anyBroker().admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group})
}

// behind returns an error unless a group shows all that was published to a topic, and no lag.
func (f *filtered) behind(group string, topic *arusv1.Topic) error {
	described, err := f.describe(group)
	if err != nil {
		return err
	}
	var shown int32
	for _, p := range described.GetPartitions() {
		if p.GetError() != nil || p.GetLag() > 0 {
			return fmt.Errorf("group %s has %v", group, p)
		}
		if p.GetTopic() == topic.GetName() && p.GetEndOffset() >= f.end(topic, p.GetPartition()) {
			shown++
		}
	}
	return unless(shown == topic.GetConfig().GetPartitions(), "group %s does not show the ends of %v, but %v", group, topic, described)
}

// noteBindings writes down a group's bindings.
func (f *filtered) noteBindings(group string) {
	f.await("group "+group+" is described", func() error {
		described, err := f.describe(group)
		if err != nil {
			return err
		}
		var bindings []string
		for _, b := range described.GetSummary().GetGroup().GetBindings() {
			bindings = append(bindings, b.GetTopic()+":"+b.GetFilter().GetRoute())
		}
		f.Add(history.Event{Op: history.Bindings, Who: "run", Group: group, Text: strings.Join(bindings, ",")})
		return nil
	})
}

// drain lets the groups finish the events, and writes down what they then show.
func (f *filtered) drain() {
	for _, group := range slices.Concat(groupsFor(forSeeks), groupsFor(forRedrives), groupsFor(forRejects)) {
		f.await("group "+group+" has finished", func() error {
			f.rejectBlockers(group)
			return f.behind(group, f.events)
		})
		f.notePositions(group)
		f.noteDeadLetters(group)
		if f.ctx.Err() == nil {
			f.Add(history.Event{Op: history.CaughtUp, Who: "run", Group: group, TopicID: f.events.GetId()})
		}
	}
	for _, group := range f.groups {
		f.noteBindings(group)
	}
}
