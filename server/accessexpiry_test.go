package server_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
)

// unfinished begins a unary call, and returns a function that sends the rest of it and gives the answer.
func (v visitor) unfinished(procedure, head string) (finish func(tail string) httpAnswer) {
	v.t.Helper()
	body, more := io.Pipe()
	v.t.Cleanup(func() { _ = more.Close() })
	answered := make(chan httpAnswer, 1)
	go func() { answered <- v.ask(http.MethodPost, procedure, body) }()
	must(io.WriteString(more, head))(v.t)
	return func(tail string) httpAnswer {
		_, _ = io.WriteString(more, tail) // It may have been refused already.
		_ = more.Close()
		return <-answered
	}
}

func TestNothingOutlastsItsCredentials(t *testing.T) {
	t.Parallel()
	t.Run("expiry", func(t *testing.T) {
		t.Parallel()
		testLapse(t, func() time.Time { return time.Now().Add(5 * time.Second) }, func(visitor) {})
	})
	t.Run("new rules", func(t *testing.T) {
		t.Parallel()
		testLapse(t, func() time.Time { return time.Now().Add(time.Hour) }, func(root visitor) {
			saveFile(root.t, root.server.Config.AuthFile, testRules()+"# changed\n")
		})
	})
}

func testLapse(t *testing.T, expiry func() time.Time, change func(visitor)) {
	root := startGuarded(t, Config{AuthFile: saveRules(t)})
	for _, topic := range []string{"mine", "mine-idle", "mine-doomed"} {
		root.topic(topic, 1)
	}
	root.enqueue("mine", 0, "a1")
	root.bound("mine-queue", queueMode, whole("mine"))
	root.bound("mine-stream", streamMode, whole("mine"))
	inQueue := &arusv1.Join{Group: "mine-queue", MemberId: "m", SessionTimeout: anHour}
	inStream := &arusv1.Join{Group: "mine-stream", MemberId: "m", SessionTimeout: anHour}

	ann := root.as(jwtUntil(t, expiry(), "ann", allPowers...))
	polling, subscribing := ann.overHTTP1(), ann.overHTTP1()
	polls := make(chan error, 2)
	for _, v := range []visitor{ann, polling} {
		go func() {
			polls <- second(v.Fetch(v.ctx, &arusv1.FetchRequest{Topic: "mine-idle", Raw: true, MaxWait: durationpb.New(patience)}))
		}()
	}
	finishDeleting := ann.unfinished(arusv1connect.AdminServiceDeleteTopicProcedure, `{"name":`)
	producer, silent := must(ann.Produce(ann.ctx))(t), must(ann.Consume(ann.ctx))(t)
	must(0, errors.Join(silent.SendHeaders(), producer.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "mine-doomed", Batch: batchOf("x")}}})))(t)
	must(producer.Receive())(t)
	source := reading(&arusv1.Source{Topic: "mine"})
	reader, subscription := ann.open(source), subscribing.subscribe(source)
	reader.expect("a1")
	nextOf(t, subscription, (*arusv1.Event).GetDelivery)
	queueMember, streamMember := ann.joined(inQueue), ann.join(inStream)
	held, epoch := queueMember.expectOne("a1"), streamMember.assigned()[0].GetEpoch()
	streamMember.expect("a1")

	change(root)
	for _, err := range []error{
		reader.ending(), queueMember.ending(), streamMember.ending(), <-polls, <-polls,
		lastError(producer.Receive), lastError(silent.Receive), lastError(subscription.Receive),
	} {
		refused(t, err, errs.TokenExpired)
	}
	equal(t, "a call whose body came late", finishDeleting(`"mine-doomed"}`).status, http.StatusUnauthorized)
	equal(t, "the topic that it named", must(root.values("mine-doomed", 0))(t), []string{"x"})

	for _, v := range []visitor{polling, subscribing} { // Their connections still work.
		equal(t, "with a fresh token", v.holding(allPowers...).firstDelivery("mine"), []string{"a1"})
	}
	ann = root.holding(allPowers...)
	inQueue.Holding = &arusv1.Holding{Records: []*arusv1.Offsets{offsetsOf(held)}}
	queueMember = ann.join(inQueue)
	equal(t, "still held", queueMember.held(), []int64{0})
	queueMember.must(release(held))
	queueMember.expect("a1") // with no failure
	inStream.Resume = []*arusv1.Cursor{{Epoch: epoch, Offset: 1}}
	streamMember = ann.join(inStream)
	equal(t, "the epoch", streamMember.assigned()[0].GetEpoch(), epoch)
	streamMember.must(commit(epoch, 1))
}

// firstDelivery returns the values of a new subscription's first delivery.
func (v visitor) firstDelivery(topic string) []string {
	v.t.Helper()
	return valuesOf(nextOf(v.t, v.subscribe(reading(&arusv1.Source{Topic: topic})), (*arusv1.Event).GetDelivery).GetBatches())
}

func TestRulesAndTokensAreReloaded(t *testing.T) {
	t.Parallel()
	rules := saveRules(t)
	root := startGuarded(t, Config{AuthFile: rules})
	root.topic("mine", 1)
	ann := root.holding("consume topics mine")
	s := ann.open(reading(&arusv1.Source{Topic: "mine"}))
	s.assigned()

	saveFile(t, rules, testRules()+"  - {to: [anyone], token: "+rootToken+"}\n")
	root.eventually("the log said why the file is no good", func() bool { return root.log.count("field token not found") > 0 })
	root.put("mine", 0, "a")
	equal(t, "under the old rules", s.take(1), []string{"a"})

	saveFile(t, rules, strings.Replace(testRules(), "has: consume topics mine", "has: nothing", 1))
	refused(t, s.ending(), errs.TokenExpired)
	root.eventually("the grant was gone", func() bool { return ann.ask(http.MethodPost, "/", nil).status == http.StatusForbidden })

	saveFile(t, filepath.Join(filepath.Dir(rules), "root.token"), rootToken+"-renewed")
	root.eventually("the new token worked", func() bool { return second(root.as(rootToken+"-renewed").whoAmI()) == nil })
	refused(t, second(root.whoAmI()), errs.Unauthenticated)

	must(0, os.Remove(rules))(t)
	root.eventually("the log said that the file is gone", func() bool { return root.log.count("cannot reload the access rules") == 2 })
	refused(t, second(root.as("").whoAmI()), errs.Unauthenticated)
}
