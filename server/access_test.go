package server_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// A probe is a request, and the powers that it needs: one from each list.
type probe struct {
	request proto.Message
	needs   [][]string
	// mild is a harmless request, sent in place of one that must not succeed on the tests' cluster.
	mild proto.Message
	// ends is the error that the request gets after it passes the access check, if any.
	ends error
}

func needing(request proto.Message, needs ...[]string) probe {
	return probe{request: request, needs: needs}
}

func (p probe) allowedAs(mild proto.Message, ends error) probe {
	p.mild, p.ends = mild, ends
	return p
}

// probes has requests for each method, written from the manual and not from the broker's rules.
// They use the given partition, and name the given broker.
func probes(partition int32, node uint64, peerAddress string) map[string][]probe {
	var (
		produce, consume = []string{"produce topics mine"}, []string{"consume topics mine"}
		runTopic, bind   = []string{"admin topics mine"}, []string{"admin topics mine", "consume topics mine"}
		join, runGroup   = []string{"consume groups mine"}, []string{"admin groups mine"}
		runCluster       = []string{"admin cluster"}
		reader           = reading(&arusv1.Source{Topic: "mine"})
		twoTopics        = reading(&arusv1.Source{Topic: "mine"}, &arusv1.Source{Topic: "other"})
		joiner           = joining(member("mine-joined", "m", "mine"))
		listServices     = new(emptypb.Empty)
		useName, runName = []string{"produce producers mine"}, []string{"admin producers mine", "admin cluster"}
		unknown          = &arusv1.Transaction{Producer: "mine-unknown", Epoch: 1, Number: 1}
	)
	listServices.ProtoReflect().SetUnknown([]byte{7<<3 | 2, 0})
	return map[string][]probe{
		"Produce": {needing(&arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "mine", Partition: &partition, Batch: batchOf("x")}}}, produce)},
		"Publish": {
			needing(&arusv1.PublishRequest{Topic: "mine", Partition: &partition, Batch: batchOf("x")}, produce),
			needing(&arusv1.PublishRequest{Topic: "mine", Batch: batchOf("x"), Atomic: true}, produce),
			needing(&arusv1.PublishRequest{Topic: "mine", Batch: batchOf("x"), Transaction: unknown}, produce, useName).allowedAs(nil, errs.UnknownProducer),
		},
		"OpenProducer": {
			needing(&arusv1.OpenProducerRequest{Name: "mine"}, useName),
			needing(new(arusv1.OpenProducerRequest), []string{"produce topics mine", "produce topics other"}),
		},
		"CommitTransaction": {needing(&arusv1.CommitTransactionRequest{Transaction: unknown}, useName).allowedAs(nil, errs.UnknownProducer)},
		"AbortTransaction":  {needing(&arusv1.AbortTransactionRequest{Transaction: unknown}, useName).allowedAs(nil, errs.UnknownProducer)},
		"DeleteProducer":    {needing(&arusv1.DeleteProducerRequest{Name: "mine-unknown"}, slices.Concat(useName, runName))},
		"Request":           {needing(textRequest("mine", "x", 0), produce).allowedAs(nil, errs.InvalidRequest)},
		"Reply": {needing(&arusv1.ReplyRequest{ReplyTo: fmt.Sprintf("%d.%032d", node, 0)}, []string{"consume groups mine", "consume groups other"}).
			allowedAs(nil, errs.CallerGone)},
		"RequestReply": {needing(new(arusv1.RequestReplyRequest),
			[]string{"produce topics mine", "produce topics other", "consume groups mine", "consume groups other"})},
		"CloseProducers": {needing(closing("mine", 7, false), produce)},
		"Fetch": {
			needing(&arusv1.FetchRequest{Topic: "mine", Partition: partition}, consume),
			needing(&arusv1.FetchRequest{Topic: "mine", Partition: partition, Raw: true}, consume),
		},
		"Consume": {
			needing(&arusv1.ConsumeRequest{Open: reader}, consume),
			needing(&arusv1.ConsumeRequest{Open: twoTopics}, consume, []string{"consume topics other"}),
			needing(&arusv1.ConsumeRequest{Open: joiner}, consume, join),
		},
		"Subscribe": {needing(&arusv1.SubscribeRequest{Open: reader}, consume), needing(&arusv1.SubscribeRequest{Open: joiner}, consume, join)},
		"Control": {needing(&arusv1.ControlRequest{SessionId: fmt.Sprint(node, ".none")}, []string{"consume topics mine", "consume topics other"}).
			allowedAs(nil, errs.SessionNotFound)},
		"Metadata": {
			needing(new(arusv1.MetadataRequest), allPowers),
			needing(&arusv1.MetadataRequest{Topic: "mine"}, anyOn("topics mine")),
			needing(&arusv1.MetadataRequest{Topic: "mine-automatic", ForProduce: true}, produce),
		},

		"CreateTopic":   {needing(&arusv1.CreateTopicRequest{Name: "mine-new", Config: &arusv1.TopicConfig{Partitions: new(int32(1))}}, runTopic)},
		"ListTopics":    {needing(new(arusv1.ListTopicsRequest), slices.Concat(anyOn("topics mine"), anyOn("topics other")))},
		"DescribeTopic": {needing(&arusv1.DescribeTopicRequest{Name: "mine"}, anyOn("topics mine"))},
		"UpdateTopic":   {needing(&arusv1.UpdateTopicRequest{Name: "mine", Config: &arusv1.TopicConfig{MaxRecordBytes: new(int32(5000))}}, runTopic)},
		"DeleteTopic":   {needing(&arusv1.DeleteTopicRequest{Name: "mine-doomed"}, runTopic)},
		"TrimTopic": {
			needing(&arusv1.TrimTopicRequest{Name: "mine", Before: theEnd}, runTopic).allowedAs(&arusv1.TrimTopicRequest{Name: "mine", Before: theStart}, nil),
			needing(&arusv1.TrimTopicRequest{Name: "mine", Before: theEnd, DryRun: true}, runTopic),
		},
		"CompactTopic": {needing(&arusv1.CompactTopicRequest{Name: "mine", DryRun: true}, runTopic)},
		"EraseKey": {
			needing(&arusv1.EraseKeyRequest{Name: "mine", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "nobody"}}, runTopic),
			needing(&arusv1.EraseKeyRequest{Name: "mine", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "nobody"}, DryRun: true}, runTopic),
		},
		"ListScheduledRecords": {needing(&arusv1.ListScheduledRecordsRequest{Topic: "mine"}, consume)},
		"CancelScheduledRecords": {
			needing(&arusv1.CancelScheduledRecordsRequest{Topic: "mine", All: true}, runTopic),
			needing(&arusv1.CancelScheduledRecordsRequest{Topic: "mine", Ids: []*arusv1.ScheduledId{{}}}, slices.Concat(produce, runTopic), bind),
		},

		"CreateGroup": {
			needing(&arusv1.CreateGroupRequest{Name: "mine-new", Bindings: []*arusv1.Binding{whole("mine")}}, runGroup, bind).
				allowedAs(&arusv1.CreateGroupRequest{Name: "mine", Bindings: []*arusv1.Binding{whole("mine")}}, errs.GroupExists),
			needing(&arusv1.CreateGroupRequest{Name: "mine-bare"}, runGroup),
		},
		"UpdateGroup": {
			needing(&arusv1.UpdateGroupRequest{Name: "mine", Config: &arusv1.GroupConfig{MaxAttempts: new(int32(9))}}, runGroup),
			needing(&arusv1.UpdateGroupRequest{Name: "mine", Bind: []*arusv1.Binding{whole("mine")}}, runGroup, bind),
		},
		"ListGroups":    {needing(new(arusv1.ListGroupsRequest), slices.Concat(anyOn("groups mine"), anyOn("groups other")))},
		"DescribeGroup": {needing(&arusv1.DescribeGroupRequest{Name: "mine"}, anyOn("groups mine"))},
		"DeleteGroup":   {needing(&arusv1.DeleteGroupRequest{Name: "mine-doomed"}, runGroup)},
		"SeekGroup":     {needing(&arusv1.SeekGroupRequest{Name: "mine", To: theStart}, runGroup)},
		"RejectRecord": {
			needing(&arusv1.RejectRecordRequest{Group: "mine", Topic: "mine", Offset: new(int64(0))}, runGroup).
				allowedAs(&arusv1.RejectRecordRequest{Group: "mine", Topic: "mine", Offset: new(int64(1 << 40))}, errs.OffsetOutOfRange),
		},

		"ListDeadLetters": {needing(&arusv1.ListDeadLettersRequest{Group: "mine"}, join, consume)},
		"CountDeadLetters": {
			needing(&arusv1.CountDeadLettersRequest{Group: "mine"}, anyOn("groups mine")),
			needing(&arusv1.CountDeadLettersRequest{Group: "mine", ByError: true}, join, consume),
		},
		"RedriveDeadLetters": {needing(&arusv1.RedriveDeadLettersRequest{Group: "mine", Offsets: []int64{0}}, runGroup)},
		"PurgeDeadLetters":   {needing(&arusv1.PurgeDeadLettersRequest{Group: "mine", Offsets: []int64{1}}, runGroup)},

		"ListTransactions":      {needing(new(arusv1.ListTransactionsRequest), allPowers)},
		"ForceAbortTransaction": {needing(&arusv1.ForceAbortTransactionRequest{Producer: "mine-unknown"}, runName).allowedAs(nil, errs.UnknownProducer)},

		"DescribeCluster": {needing(new(arusv1.DescribeClusterRequest), []string{"admin cluster", "monitor cluster"})},
		"AddBroker":       {needing(&arusv1.AddBrokerRequest{NodeId: 9, PeerAddress: peerAddress}, runCluster).allowedAs(new(arusv1.AddBrokerRequest), errs.InvalidRequest)},
		"RemoveBroker":    {needing(&arusv1.RemoveBrokerRequest{NodeId: node}, runCluster).allowedAs(new(arusv1.RemoveBrokerRequest), errs.InvalidRequest)},
		"ReplaceBroker":   {needing(&arusv1.ReplaceBrokerRequest{NodeId: node}, runCluster).allowedAs(new(arusv1.ReplaceBrokerRequest), errs.InvalidRequest)},
		"StopBroker":      {needing(&arusv1.StopBrokerRequest{NodeId: node}, runCluster).allowedAs(&arusv1.StopBrokerRequest{NodeId: node, DryRun: true}, nil)},
		"RecoverCluster":  {needing(&arusv1.RecoverClusterRequest{Lost: []uint64{node}}, runCluster).allowedAs(nil, errs.InvalidRequest)},

		"ServerReflectionInfo": {needing(listServices, allPowers)},
	}
}

// methodsOf returns every method in a protobuf package.
func methodsOf(pkg protoreflect.FullName) (specs []connect.Spec) {
	for file := range func(yield func(protoreflect.FileDescriptor) bool) {
		protoregistry.GlobalFiles.RangeFilesByPackage(pkg, yield)
	} {
		for s := range file.Services().Len() {
			service := file.Services().Get(s)
			for m := range service.Methods().Len() {
				method := service.Methods().Get(m)
				spec := connect.Spec{Procedure: fmt.Sprintf("/%s/%s", service.FullName(), method.Name()), StreamType: connect.StreamTypeUnary}
				if method.IsStreamingClient() {
					spec.StreamType = connect.StreamTypeBidi
				} else if method.IsStreamingServer() {
					spec.StreamType = connect.StreamTypeServer
				}
				specs = append(specs, spec)
			}
		}
	}
	return specs
}

// try makes a call, and returns its error, or that of its first response or its batch.
func (v visitor) try(spec connect.Spec, request proto.Message) error {
	ctx, cancel := context.WithCancel(v.ctx)
	defer cancel()
	if spec.StreamType == connect.StreamTypeUnary {
		return v.calls.CallUnary(ctx, spec, request, new(emptypb.Empty))
	}
	stream, err := v.calls.CallClientStream(ctx, spec)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := cmp.Or(stream.Send(request), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, produces := request.(*arusv1.ProduceRequest); !produces {
		return stream.Receive(new(emptypb.Empty))
	}
	res := new(arusv1.ProduceResponse)
	for len(res.GetResults()) == 0 {
		if err := stream.Receive(res); err != nil {
			return err
		}
	}
	outcome := res.GetResults()[0].GetOutcomes()[0]
	return errs.FromProto(cmp.Or(outcome.GetNotStored(), outcome.GetUnknown()))
}

// everything describes all that a call could change.
func (v visitor) everything() string {
	v.t.Helper()
	var state strings.Builder
	for _, topic := range must(v.ListTopics(v.ctx, new(arusv1.ListTopicsRequest)))(v.t).GetTopics() {
		fmt.Fprintln(&state, topic)
		for _, p := range must(v.DescribeTopic(v.ctx, &arusv1.DescribeTopicRequest{Name: topic.GetName()}))(v.t).GetPartitions() {
			fmt.Fprintln(&state, p.GetEndOffset())
		}
	}
	for _, g := range must(v.ListGroups(v.ctx, new(arusv1.ListGroupsRequest)))(v.t).GetGroups() {
		fmt.Fprintln(&state, g.GetGroup(), g.GetMembers(), g.GetLag(), g.GetDeadLetters())
	}
	for _, b := range v.cluster().GetBrokers() {
		fmt.Fprintln(&state, b.GetNodeId(), b.GetPeerAddress(), b.GetLeaving())
	}
	select {
	case <-v.server.Dismissed():
		state.WriteString("dismissed")
	default:
	}
	return state.String()
}

// unfitTokens returns tokens that do not meet some needs, with the reason that each is refused for.
func unfitTokens(t *testing.T, needs [][]string) map[string]errs.Reason {
	tokens := map[string]errs.Reason{
		"":                    errs.Unauthenticated,
		rootToken + "-is-not": errs.Unauthenticated,
		jwtUntil(t, time.Now().Add(-time.Second), "ann", allPowers...): errs.TokenExpired,
		jwtFor(t, "ann"): errs.Forbidden,
	}
	for _, need := range needs { // What is left has the same actions on other names, and other actions on the same.
		rest := slices.DeleteFunc(slices.Clone(allPowers), func(power string) bool { return slices.Contains(need, power) })
		tokens[jwtFor(t, "ann", rest...)] = errs.Forbidden
	}
	return tokens
}

// leastPowers returns each way to meet some needs with nothing to spare.
func leastPowers(needs [][]string) (ways [][]string) {
	if len(needs) == 0 {
		return [][]string{nil}
	}
	for _, power := range needs[0] {
		for _, rest := range leastPowers(needs[1:]) {
			ways = append(ways, append(rest, power))
		}
	}
	return ways
}

func TestEveryCallNeedsItsGrant(t *testing.T) {
	t.Parallel()
	brokers := startGuardedCluster(t, 2, withPeersFrom(Config{AuthFile: saveRules(t), AutoCreateTopics: true}, newAuthority(t)))
	root := brokers[0]
	root.topicWith("mine", &arusv1.TopicConfig{Partitions: new(int32(1)), Replicas: new(int32(1))})
	root.enqueue("mine", 0, "a1")
	root.topic("other", 1)
	root.topic("mine-doomed", 1)
	root.bound("mine-doomed", streamMode)
	root.withDeadLetters("mine", "mine-jobs", "a1", "b1", "c1")
	coordinator := root.cluster().GetCoordinator()
	all := probes(0, coordinator, testbroker.ReservePeers(t, 1)[1])

	specs := methodsOf("arus.v1")
	for _, version := range []string{"v1", "v1alpha"} {
		specs = append(specs, connect.Spec{Procedure: "/grpc.reflection." + version + ".ServerReflection/ServerReflectionInfo", StreamType: connect.StreamTypeBidi})
	}
	each := func(stage string, test func(*testing.T, connect.Spec, probe)) {
		for _, spec := range specs {
			name := spec.Procedure[strings.LastIndex(spec.Procedure, "/")+1:]
			t.Run(stage+" "+name, func(t *testing.T) {
				if len(all[name]) == 0 {
					t.Fatal("the method has no probe; give it one, and a rule")
				}
				for _, p := range all[name] {
					test(t, spec, p)
				}
			})
		}
	}

	before := brokers[coordinator-1].everything()
	each("refused", func(t *testing.T, spec connect.Spec, p probe) {
		for _, b := range brokers { // One of the two has to forward it.
			http1 := b.in(t).overHTTP1()
			for token, reason := range unfitTokens(t, p.needs) {
				v := b.in(t).as(token)
				refused(t, v.try(spec, p.request), reason)
				refused(t, v.over(v.transport, connecthttp.WithGRPC()).try(spec, p.request), reason)
				if spec.StreamType != connect.StreamTypeBidi {
					refused(t, http1.as(token).try(spec, p.request), reason)
				}
			}
		}
	})
	equal(t, "after the refusals", brokers[coordinator-1].everything(), before)

	leader := root.partition("mine", 0).GetLeader()
	each("allowed", func(t *testing.T, spec connect.Spec, p probe) {
		entry := brokers[2-coordinator].in(t)
		switch p.request.(type) {
		case *arusv1.ProduceRequest, *arusv1.PublishRequest:
			entry = brokers[2-leader].in(t)
		case *arusv1.FetchRequest:
			entry = brokers[leader-1].in(t).overHTTP1()
		}
		for _, powers := range leastPowers(p.needs) {
			err := entry.holding(powers...).try(spec, cmp.Or(p.mild, p.request))
			if e, ours := errs.FromConnect(err); ours {
				err = e
			}
			if !errors.Is(err, p.ends) {
				t.Errorf("with %q: got %v, want %v", powers, err, p.ends)
			}
		}
	})
	equal(t, "the records", must(root.values("mine", 0))(t), []string{"a1", "x", "x", "x"})
}

func TestPagesNeedTheirGrants(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{AuthFile: saveRules(t), Pprof: true})
	statuses := map[errs.Reason]int{errs.Unauthenticated: http.StatusUnauthorized, errs.TokenExpired: http.StatusUnauthorized, errs.Forbidden: http.StatusForbidden}
	for path, need := range map[string][]string{
		"/metrics":               {"admin cluster", "monitor cluster"},
		"/debug/pprof/":          {"admin cluster"},
		"/debug/pprof/goroutine": {"admin cluster"},
	} {
		for token, reason := range unfitTokens(t, [][]string{need}) {
			equal(t, path+" for "+reason.Error(), root.as(token).statusOf(path), statuses[reason])
		}
		for _, power := range need {
			equal(t, path+" with "+power, root.holding(power).statusOf(path), http.StatusOK)
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		equal(t, path, root.as("").statusOf(path), http.StatusOK)
	}
	equal(t, "gRPC's health", root.as("").ask(http.MethodPost, "/grpc.health.v1.Health/Check", strings.NewReader("{}")).status, http.StatusOK)
	equal(t, "the challenge", root.as("").ask(http.MethodGet, "/metrics", nil).header.Get("WWW-Authenticate"), "Bearer")
}

func TestAPageSendsItsTokenOnlyIfListedOrTheBrokersOwn(t *testing.T) {
	t.Parallel()
	const shop, call = "https://shop.example", "/arus.v1.BrokerService/Metadata"
	root := startGuarded(t, Config{AuthFile: saveRules(t), CORSOrigins: []string{shop}}).overHTTP1()
	preflight := root.as("").ask(http.MethodOptions, call, nil,
		"Origin", shop, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,content-type,traceparent")
	equal(t, "the headers allowed", preflight.header.Get("Access-Control-Allow-Headers"), "authorization,content-type,traceparent")
	for _, c := range []struct {
		origin, token, allowed string
		status                 int
	}{
		{shop, rootToken, shop, http.StatusOK},
		{shop, "", shop, http.StatusUnauthorized}, // The page must be able to read why.
		{root.url(""), rootToken, "", http.StatusOK},
		{root.url(""), "", "", http.StatusUnauthorized},
		{"http://127.0.0.1:1", rootToken, "", http.StatusForbidden},
		{"https://other.example", rootToken, "", http.StatusForbidden},
	} {
		answer := root.as(c.token).ask(http.MethodPost, call, strings.NewReader("{}"), "Origin", c.origin)
		equal(t, "from "+c.origin, fmt.Sprint(answer.status, answer.header.Get("Access-Control-Allow-Origin")), fmt.Sprint(c.status, c.allowed))
		equal(t, "cookies allowed", answer.header.Get("Access-Control-Allow-Credentials"), "")
	}
}
