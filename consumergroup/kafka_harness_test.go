package consumergroup

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A kafkaWorld is a world whose group "g" Kafka's clients use. Every topic's id is its name, and it has 4 partitions.
type kafkaWorld struct {
	*world
	tickets    []string // the member that waits with each, from 1
	untilAcked bool     // the topics' retention, as offsets finds it
}

func newKafkaWorld(t *testing.T) *kafkaWorld { return &kafkaWorld{world: newWorld(t)} }

func use(topics ...string) KafkaUse {
	u := KafkaUse{ProducerID: 7}
	for _, topic := range topics {
		u.Topics = append(u.Topics, KafkaTopic{Name: topic, ID: topic, Partitions: 4})
	}
	return u
}

func nameOfError(err error) string {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Message
	}
	return errs.From(err).Reason.Error()
}

func (w *kafkaWorld) same(got any, want string) {
	w.t.Helper()
	if fmt.Sprint(got) != want {
		w.t.Fatalf("\n got: %v\nwant: %s", got, want)
	}
}

// expect runs a command, and compares its answers to Kafka's clients, or its refusal, with their description.
func (w *kafkaWorld) expect(c Command, want ...string) {
	w.t.Helper()
	effects, err := w.step(c)
	var got []string
	for _, effect := range effects {
		if answer, ok := effect.(KafkaAnswer); ok {
			got = append(got, w.tickets[answer.Ticket-1]+": "+describeAnswer(answer))
		}
	}
	slices.Sort(got)
	if err != nil {
		got = []string{nameOfError(err)}
	}
	w.same(strings.Join(got, "\n"), strings.Join(want, "\n"))
}

func (w *kafkaWorld) wait(d time.Duration, want ...string) {
	w.t.Helper()
	w.now = w.now.Add(d)
	w.expect(Tick{}, want...)
}

func describeAnswer(answer KafkaAnswer) string {
	switch res := answer.Response.(type) {
	case *kmsg.JoinGroupResponse:
		if res.ErrorCode != 0 {
			return nameOfError(kerr.ErrorForCode(res.ErrorCode)) + " " + res.MemberID
		}
		line := fmt.Sprintf("generation %d of %s, led by %s", res.Generation, *res.Protocol, res.LeaderID)
		for _, m := range res.Members {
			line += " +" + m.MemberID
		}
		if res.SkipAssignment {
			line += ", assigned already"
		}
		return line
	case *kmsg.SyncGroupResponse:
		return fmt.Sprintf("assigned %q", res.MemberAssignment)
	}
	return nameOfError(answer.Err)
}

func (w *kafkaWorld) ticket(member string) kafkagroup.Ticket {
	w.tickets = append(w.tickets, member)
	return kafkagroup.Ticket(len(w.tickets))
}

// join is the join of a classic member whose id is, or will be, a client id, a dash and a nonce.
func (w *kafkaWorld) join(id string, protocols ...string) KafkaJoin {
	req := &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", MemberID: id, ProtocolType: "consumer", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 30_000,
	}
	if len(protocols) == 0 {
		protocols = []string{"range"}
	}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name})
	}
	client, nonce, _ := strings.Cut(id, "-")
	join := kafkagroup.Join{JoinGroupRequest: req, Ticket: w.ticket(id), Client: kafkagroup.Client{ID: client}, Topics: []string{"t"}, Nonce: nonce}
	return KafkaJoin{Join: join, Use: use("t")}
}

// firstJoin makes a join that of a member with no id yet.
func firstJoin(c KafkaJoin) KafkaJoin {
	c.MemberID = ""
	return c
}

// static makes a join that of a static member, whose instance id is its client id.
func static(c KafkaJoin) KafkaJoin {
	c.Version, c.InstanceID = 9, new(c.Client.ID)
	return c
}

// sync takes assignments such as "a-1=x".
func (w *kafkaWorld) sync(id string, generation int32, assignments ...string) KafkaSync {
	req := &kmsg.SyncGroupRequest{Group: "g", MemberID: id, Generation: generation}
	for _, a := range assignments {
		member, assigned, _ := strings.Cut(a, "=")
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member, MemberAssignment: []byte(assigned)})
	}
	return KafkaSync{SyncGroupRequest: req, Ticket: w.ticket(id)}
}

func heartbeat(id string, generation int32) KafkaHeartbeat {
	return KafkaHeartbeat{&kmsg.HeartbeatRequest{Group: "g", MemberID: id, Generation: generation}}
}

func kafkaLeave(id string) KafkaLeave {
	return KafkaLeave{Group: "g", Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}, Codes: new([]int16)}
}

// kafkaCommit commits in topic "t", whose partitions end at offset 100.
func kafkaCommit(id string, generation, partition int32, offset int64) KafkaCommit {
	return KafkaCommit{
		Request: &kmsg.OffsetCommitRequest{Version: 9, Group: "g", MemberID: id, Generation: generation},
		Offsets: []KafkaOffset{{TopicID: "t", Partition: partition, Commit: &stored.KafkaCommit{Offset: offset, LeaderEpoch: 5}, InLog: offset >= 0 && offset <= 100}},
		Use:     use("t"),
	}
}

// offsets returns what a Kafka client finds committed in topic "t".
func (w *kafkaWorld) offsets(partitions ...int32) (offsets []int64) {
	w.t.Helper()
	topics, err := w.m.KafkaOffsets(kmsg.OffsetFetchRequestGroup{
		Group: "g", MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: partitions}},
	}, false, func(string) bool { return w.untilAcked })
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	for _, p := range topics[0].Partitions {
		offsets = append(offsets, p.Offset)
	}
	return offsets
}

// positions returns each partition's committed offset as the group's view has it.
func (w *kafkaWorld) positions() (offsets []int64) {
	view, _ := w.m.View("g", w.now)
	for _, p := range view.Partitions {
		offsets = append(offsets, p.CommittedOffset)
	}
	return offsets
}

// beat is a heartbeat of KIP-848, from a member that subscribes to "t" and owns these of its partitions.
func beat(id string, epoch int32, owned ...int32) KafkaConsumerHeartbeat {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: id, MemberEpoch: epoch, RebalanceTimeoutMillis: -1, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if epoch == 0 {
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames = 30_000, []string{"t"}
	}
	if len(owned) > 0 {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: names.TopicUUID("t"), Partitions: owned})
	}
	return KafkaConsumerHeartbeat{
		Request: req, Subscription: kafkagroup.Subscription{Names: []string{"t"}}, SessionTimeout: 45 * time.Second,
		Use: use("t"), Response: new(kmsg.ConsumerGroupHeartbeatResponse),
	}
}

func asInstance(instance string, c KafkaConsumerHeartbeat) KafkaConsumerHeartbeat {
	c.Request.InstanceID = &instance
	return c
}

// hears compares the response to a heartbeat with a description such as "epoch 2 [0 1]".
func (w *kafkaWorld) hears(c KafkaConsumerHeartbeat, want string) {
	w.t.Helper()
	if _, err := w.step(c); err != nil {
		w.same(nameOfError(err), want)
		return
	}
	got := fmt.Sprint("epoch ", c.Response.MemberEpoch)
	if a := c.Response.Assignment; a != nil && len(a.Topics) == 0 {
		got += " []"
	} else if a != nil {
		for _, t := range a.Topics {
			got += fmt.Sprint(" ", t.Partitions)
		}
	}
	w.same(got, want)
}

// storesNothing fails if a command has changes.
func (w *kafkaWorld) storesNothing(c Command) {
	w.t.Helper()
	if result, err := w.m.Step(w.now, c); err != nil || len(result.Changes) > 0 {
		w.t.Fatalf("%d changes, and the error %v", len(result.Changes), err)
	}
}
