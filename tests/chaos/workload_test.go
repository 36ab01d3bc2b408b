package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/tests/chaos/history"
)

const partitions = 4

// anyBroker is for the workload, whose choices are not the seed's: they depend on timing.
func (r *run) anyBroker() *broker { return r.brokers[rand.N(len(r.brokers))] }

func (r *run) createTopicsAndGroups() {
	retentions := map[string]*arusv1.Retention{
		history.Log:  {Rule: &arusv1.Retention_Forever{Forever: true}},
		history.Jobs: {Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}},
	}
	r.awaitHealthy()
	admin := r.anyBroker().admin
	for group, topic := range history.TopicOf {
		_, err := admin.CreateTopic(r.ctx, &arusv1.CreateTopicRequest{Name: topic, Config: &arusv1.TopicConfig{
			Partitions: new(int32(partitions)), SegmentBytes: new(int64(64 << 10)), Retention: retentions[topic],
		}})
		need(r.t, err)
		_, err = admin.CreateGroup(r.ctx, &arusv1.CreateGroupRequest{
			Name: group, Mode: modes[group], Bindings: []*arusv1.Binding{{Topic: topic}},
			Config: &arusv1.GroupConfig{MaxAttempts: new(int32(history.MaxAttempts)), Backoff: durationpb.New(20 * time.Millisecond)},
		})
		need(r.t, err)
	}
	r.setShareLock()
}

// setShareLock gives the queue's share consumers the lease that its other members have.
func (r *run) setShareLock() {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.anyBroker().front.Addr()))
	need(r.t, err)
	defer client.Close()
	lock := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: "share.record.lock.duration.ms", Value: new(fmt.Sprint(history.ProgressTimeout.Milliseconds()))}
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: history.QueueGroup, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{lock},
	}}}
	res, err := req.RequestWith(r.ctx, client)
	need(r.t, err)
	need(r.t, kerr.ErrorForCode(res.Resources[0].ErrorCode))
}

func (r *run) startWorkload() (stopSending func()) {
	// Short delivery timeouts make sends end as refused or unknown.
	r.addActor("go-a", native, 2*time.Second, goActor(r.t))
	r.addActor("go-b", native, time.Minute, goActor(r.t))
	r.addActor("java-a", native, []time.Duration{3 * time.Second, time.Minute}[r.seed%2], "../../bin/java-program", "Actor")
	r.addActor("kafka-a", kafka, 2*time.Second, kafkaActor(r.t))
	r.addActor("kafka-b", kafka, time.Minute, kafkaActor(r.t))
	sending, stop := context.WithCancel(r.ctx)
	var stubs sync.WaitGroup
	for i := range 3 {
		stubs.Go(func() { r.publish(sending, fmt.Sprint("stub-", i)) })
	}
	stubs.Go(func() { r.commitStaleEpochs(sending) })
	stubs.Go(func() { r.filtered.publishEvents(sending) })
	stubs.Go(func() { r.changeTable(sending) })
	stubs.Go(func() { r.eraseKeys(sending) })
	stubs.Go(func() { r.filtered.makeRequests(sending) })
	stubs.Go(func() { r.growing.produce(sending) })
	stubs.Go(func() { r.runTimers(sending) })
	r.tasks.Go(stubs.Wait)
	r.tasks.Go(r.watchGroups)
	r.tasks.Go(r.watchKafkaGroups)
	return func() {
		stop()
		for _, a := range r.actors {
			a.tell("flush")
			r.awaitEvent(history.Flushed, a.name())
		}
		stubs.Wait()
	}
}

// awaitActors waits until each has stored and processed a record in its present life.
func (r *run) awaitActors() {
	for _, a := range r.actors {
		r.awaitEvent(history.Stored, a.name())
		for _, op := range a.protocol.finished {
			r.awaitEvent(op, a.name())
		}
	}
}

// awaitEvent waits until the history has an event of an actor's.
func (r *run) awaitEvent(op history.Op, who string) {
	r.await(fmt.Sprint(who, " has ", op), func() error {
		text, err := os.ReadFile(r.historyPath())
		return errors.Join(err, unless(bytes.Contains(text, fmt.Appendf(nil, `{"op":%q,"who":%q`, op, who)), "it has not"))
	})
}

// An actor is a program that uses a client library, in a process of its own.
type actor struct {
	run      *run
	role     string
	protocol protocol
	command  []string
	timeout  time.Duration
	log      *os.File

	busy   sync.Mutex // held by the fault that is acting on it
	lives  int
	member string
	life   *life
	stdin  io.WriteCloser
}

// A protocol has what differs between the actors of Arus's protocol and those of Kafka's.
type protocol struct {
	rate     int          // records a second, from each actor to each topic
	finished []history.Op // what its members write when they have finished a record
}

var (
	native = protocol{rate: 100, finished: []history.Op{history.Processed}}
	kafka  = protocol{rate: 30, finished: []history.Op{history.Polled, history.Processed}}
)

func (r *run) addActor(role string, speaks protocol, timeout time.Duration, command ...string) {
	a := &actor{run: r, role: role, protocol: speaks, command: command, timeout: timeout, log: r.logFile(role)}
	r.actors = append(r.actors, a)
	a.start(false)
}

// name tells its lives apart, and so their values.
func (a *actor) name() string { return fmt.Sprint(a.role, a.lives) }

func (a *actor) start(sameMember bool) {
	if a.lives++; !sameMember {
		a.member = a.name()
	}
	var servers []string
	for _, i := range rand.Perm(a.run.size) {
		servers = append(servers, a.run.brokers[i].front.Addr())
	}
	cmd := exec.Command(a.command[0], a.command[1:]...)
	cmd.Args = append(cmd.Args, a.run.historyPath(), a.name(), a.member, strings.Join(servers, ","), fmt.Sprint(a.protocol.rate), fmt.Sprint(a.timeout.Milliseconds()))
	cmd.Env = []string{"JAVA_TOOL_OPTIONS=-Xmx256m"}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		a.life = failedStart(err)
		return
	}
	a.stdin, a.life = stdin, spawn(cmd, a.log)
	a.life.drain = func() { stdin.Close() }
}

func (a *actor) tell(command string) {
	if _, err := fmt.Fprintln(a.stdin, command); err != nil {
		a.run.broke(a.name(), err)
	}
}

func (a *actor) stop() {
	if err := a.life.stop(); err != nil {
		a.run.broke(a.name(), err)
	}
}

// publish sends through a generated stub, which hides none of a broker's answers. It sends an
// unnumbered record once. A numbered one is a new producer's first, and is sent again even once it is stored.
func (r *run) publish(ctx context.Context, name string) {
	for n := 0; ctx.Err() == nil; n++ {
		send := history.Event{
			Op: history.Send, Who: name, Topic: []string{history.Log, history.Jobs}[n%2], Key: fmt.Sprint("k", rand.N(history.Keys)), Value: history.Value(name, n),
		}
		request := &arusv1.PublishRequest{Topic: send.Topic, Batch: &arusv1.Batch{Records: []*arusv1.Record{{Key: []byte(send.Key), Value: []byte(send.Value)}}}}
		request.Batch.Records[0].Headers = r.timeToLive(send.Topic)
		r.Add(send)
		if rand.N(2) == 0 {
			r.Add(r.attempt(send, request))
		} else {
			request.Batch.ProducerId = rand.Uint64() | 1
			for stored := 0; stored < 2 && ctx.Err() == nil; r.sleep(rand.N(100 * time.Millisecond)) {
				if e := r.attempt(send, request); e.Op == history.Stored {
					r.Add(e)
					stored++
				}
			}
		}
		r.sleep(r.Pace(10 * time.Millisecond))
	}
}

// timeToLive returns the headers of a stub's record. Some jobs expire unless a worker takes them at once. Other records
// have a time to live that must outlast any jump of a clock, except on a lone broker, which trusts the clock that it starts with.
func (r *run) timeToLive(topic string) []*arusv1.Header {
	ttl := 12 * time.Hour
	switch n := rand.N(4); {
	case n == 0 && topic == history.Jobs:
		ttl = history.ShortTTL
	case n > 1 || r.size == 1:
		return nil
	}
	return []*arusv1.Header{{Name: names.TTLHeader, Value: fmt.Append(nil, ttl.Milliseconds())}}
}

// attempt returns the outcome of one call of Publish.
func (r *run) attempt(e history.Event, request *arusv1.PublishRequest) history.Event {
	response, err := call(r, r.anyBroker().api.Publish, request)
	switch refusal, answered := errs.FromConnect(err); {
	case err == nil:
		stored := response.GetOutcomes()[0].GetStored()
		e.Op, e.Partition, e.Offset = history.Stored, stored.GetPartition(), stored.GetBaseOffset()
	case answered && !errors.Is(refusal, errs.OutcomeUnknown):
		e.Op, e.Text = history.Refused, err.Error()
	default:
		e.Op, e.Text = history.Unknown, err.Error()
	}
	return e
}
