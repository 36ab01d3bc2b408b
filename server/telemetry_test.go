package server_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.opentelemetry.io/otel"
	collector "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

func (b *broker) page(path string) (status int, body string) {
	b.t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	res, err := client.Get("http://" + b.server.Addr() + path)
	must(0, err)(b.t)
	defer res.Body.Close()
	return res.StatusCode, string(must(io.ReadAll(res.Body))(b.t))
}

// A scrape has the metrics by name.
type scrape map[string]*dto.MetricFamily

func (b *broker) scrape() scrape {
	b.t.Helper()
	status, body := b.page("/metrics")
	equal(b.t, "status of /metrics", status, http.StatusOK)
	return parseScrape(b.t, body)
}

func parseScrape(t *testing.T, body string) scrape {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	return must(parser.TextToMetricFamilies(strings.NewReader(body)))(t)
}

const absent = -1

// value takes a name and label values, and sums the series that have them. A histogram gives its count.
func (s scrape) value(query string) float64 {
	words, sum := strings.Fields(query), float64(absent)
	for _, m := range s[words[0]].GetMetric() {
		if !slices.ContainsFunc(words[1:], func(value string) bool {
			return !slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetValue() == value })
		}) {
			sum = max(sum, 0) + m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

func (s scrape) hasLabel(metric, label string) bool {
	return slices.ContainsFunc(s[metric].GetMetric(), func(m *dto.Metric) bool {
		return slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == label })
	})
}

// awaitMetrics returns the first scrape that has all these values.
func (b *broker) awaitMetrics(want map[string]float64) (s scrape) {
	b.t.Helper()
	got := map[string]float64{}
	defer func() {
		if !maps.Equal(got, want) {
			b.t.Logf("the metrics were last %v", got)
		}
	}()
	b.eventually(fmt.Sprint("the metrics were ", want), func() bool {
		s = b.scrape()
		for query := range want {
			got[query] = s.value(query)
		}
		return maps.Equal(got, want)
	})
	return s
}

// withEveryQueueState gives the queue "q" a record in each state, and a dead letter.
func (b *broker) withEveryQueueState() scrape {
	b.t.Helper()
	s := b.withQueue("poison", "a1", "a2", "held", "next").joined(worker("w", 3))
	got := s.expect("poison", "a1", "held")
	s.must(prefetch(1))
	s.must(discard(got[0]))
	s.must(fail(got[1], anHour))
	return b.awaitMetrics(map[string]float64{
		"arus_queue_records q ready": 1, "arus_queue_records q in_flight": 1, "arus_queue_records q waiting": 1, "arus_queue_records q blocked": 1,
		"arus_group_lag_records q t": 4, "arus_group_members q": 1,
		"arus_group_retries_total q": 1, "arus_group_given_up_total q": 1, "arus_group_dead_letters q": 1,
		"arus_produce_records_total t": 5, "arus_deliver_records_total t": 3, "arus_topic_records t": 5,
		"arus_produce_duration_seconds": 1, "arus_cluster_partitions healthy": 2, "arus_leaders": 2, "arus_coordinator": 1,
	})
}

func TestMetricsShowAQueueAndGoWithIt(t *testing.T) {
	t.Parallel()
	b, other := start(t), start(t)
	s := b.withEveryQueueState()
	for _, query := range []string{"arus_group_lag_age_seconds q t", "arus_fsync_duration_seconds", "arus_disk_used_bytes", "arus_connections"} {
		if s.value(query) <= 0 {
			t.Errorf("%s is %v", query, s.value(query))
		}
	}
	equal(t, "records of another broker in the process", other.scrape().value("arus_produce_records_total"), absent)

	other.withQueue("a")
	other.awaitMetrics(map[string]float64{"arus_produce_records_total t": 1, "arus_group_lag_records q": 1})
	must(other.DeleteGroup(other.ctx, &arusv1.DeleteGroupRequest{Name: "q"}))(t)
	must(other.DeleteTopic(other.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	other.awaitMetrics(map[string]float64{"arus_produce_records_total": absent, "arus_topic_records": absent, "arus_group_retries_total": absent})
}

func TestTheLagOfAFilteredGroupIsWhatItChooses(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topic("t", 1)
		b.bound("some", mode, only("t", "eu.*"))
		b.bound("none", mode, only("t", "asia.*"))
		b.route("t", "us.a", "eu.a", "us.b", "eu.b")
		b.awaitMetrics(map[string]float64{"arus_group_lag_records some": 2, "arus_group_lag_records none": 0, "arus_group_lag_age_seconds none": 0})
		b.route("t", "eu.c")
		b.awaitMetrics(map[string]float64{"arus_group_lag_records some": 3})
		b.seekGroup("some", theEnd)
		b.awaitMetrics(map[string]float64{"arus_group_lag_records some": 0, "arus_group_lag_age_seconds some": 0})
	})
}

func TestMetricsOfAClusterThatLosesBrokers(t *testing.T) {
	t.Parallel()
	coordinator, others := byCoordination(startCluster(t, 3, Config{}))
	others[0].withQueue("a", "b")
	coordinator.awaitMetrics(map[string]float64{"arus_group_lag_records q": 2, "arus_coordinator": 1, "arus_produce_records_total": absent})
	others[0].awaitMetrics(map[string]float64{
		"arus_group_lag_records": absent, "arus_topic_records": absent, "arus_coordinator": 0, "arus_produce_records_total t": 2,
		"arus_cluster_partitions healthy": 1, "arus_cluster_brokers ready": 3, "arus_replicas": 1,
	})
	for _, status := range others[1].cluster().GetBrokers() {
		equal(t, "whether a broker took records", status.GetTraffic().GetRecordsIn() == 2, status.GetNodeId() == others[0].server.Config.NodeID)
	}
	others[0].crash()
	coordinator.awaitMetrics(map[string]float64{"arus_cluster_partitions under_replicated": 1, "arus_cluster_brokers down": 1, "arus_group_lag_records q": 2})
	others[1].crash()
	coordinator.awaitMetrics(map[string]float64{"arus_cluster_partitions offline": 1, "arus_cluster_brokers down": 2})
	coordinator.awaitMetrics(map[string]float64{"arus_catalog_stale": 1})
	// With no majority it lists no topics, so the test asks for the totals that a list is made from.
	node := coordinator.server.Node()
	equal(t, "offline partitions", node.Census(coordinator.ctx).Totals(node.Catalog.Folded("t")).GetOffline(), 1)
}

func TestRefusalsAreCountedByReason(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{AuthFile: saveRules(t)})
	refused(t, second(root.as("wrong").whoAmI()), errs.Unauthenticated)
	refused(t, second(root.holding().whoAmI()), errs.Forbidden)
	refused(t, second(root.publish("missing", 0, batchOf("a"))), errs.TopicNotFound)
	root.eventually("each refusal was counted once", func() bool {
		s := parseScrape(t, root.ask(http.MethodGet, "/metrics", nil).body)
		return s.value("arus_call_failures_total") == 3 && !slices.ContainsFunc([]string{
			"arus_call_failures_total UNAUTHENTICATED", "arus_call_failures_total FORBIDDEN",
			"arus_call_failures_total TOPIC_NOT_FOUND", "arus_produce_failures_total TOPIC_NOT_FOUND",
		}, func(query string) bool { return s.value(query) != 1 })
	})

	full := must(startOn(t, simdisk.New(1), Config{MaxStreams: 1}))(t)
	stream := must(full.Produce(full.ctx))(t)
	must(0, stream.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "missing", Batch: batchOf("a")}}}))(t)
	must(stream.Receive())(t)
	refused(t, second(full.Metadata(full.ctx, new(arusv1.MetadataRequest))), errs.Overloaded)
	full.awaitMetrics(map[string]float64{"arus_call_failures_total OVERLOADED": 1})
}

func TestTrafficAndTotalsNeedNoMetrics(t *testing.T) {
	t.Parallel()
	b := must(startOn(t, simdisk.New(1), Config{NoMetrics: true}))(t)
	b.topic("empty", 1)
	b.topic("t", 2)
	for range 2 { // The second is a repeat.
		must(b.publish("t", 0, numbered(7, 0, "a", "b")))(t)
	}
	b.put("t", 1, "c")
	must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t"}))(t)
	must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Text: true}))(t)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // The reply to this one goes by sendfile.
	raw := must(proto.Marshal(&arusv1.FetchRequest{Topic: "t", Raw: true}))(t)
	res, err := client.Post("http://"+b.server.Addr()+"/arus.v1.BrokerService/Fetch", "application/proto", strings.NewReader(string(raw)))
	must(0, err)(t)
	res.Body.Close()

	status := b.cluster().GetBrokers()[0]
	traffic := status.GetTraffic()
	equal(t, "records in and out", []int64{traffic.GetRecordsIn(), traffic.GetRecordsOut()}, []int64{3, 6})
	totals := must(b.ListTopics(b.ctx, &arusv1.ListTopicsRequest{WithTotals: true}))(t).GetTotals()
	equal(t, "records", []int64{totals[0].GetRecords(), totals[1].GetRecords(), totals[1].GetAppended()}, []int64{0, 3, 3})
	if status.GetFreeBytes() <= 0 || traffic.GetBytesIn() <= 0 || traffic.GetBytesOut() <= 0 || totals[1].GetBytes() < traffic.GetBytesIn() {
		t.Errorf("got %v and %v", status, totals[1])
	}
}

func TestAFetchThatInspectsIsNotTraffic(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a", "b")
	text := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Text: true, Inspect: true}))(t)
	equal(t, "records returned", len(text.GetRecords()), 2)
	batches := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Inspect: true}))(t)
	equal(t, "the next offset", batches.GetNextOffset(), int64(2))
	traffic := b.cluster().GetBrokers()[0].GetTraffic()
	equal(t, "records and bytes out", []int64{traffic.GetRecordsOut(), traffic.GetBytesOut()}, []int64{0, 0})

	must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t"}))(t)
	b.awaitMetrics(map[string]float64{"arus_deliver_records_total t": 2})
}

func TestPagesCanBeTurnedOnAndOff(t *testing.T) {
	t.Parallel()
	usual, contrary := start(t), must(startOn(t, simdisk.New(1), Config{NoMetrics: true, NoConsole: true, Pprof: true}))(t)
	for path, want := range map[string][2]int{
		"/": {200, 404}, "/metrics": {200, 404}, "/debug/pprof/heap": {404, 200}, "/debug/pprof/cmdline": {404, 404},
	} {
		first, _ := usual.page(path)
		second, _ := contrary.page(path)
		equal(t, path, [2]int{first, second}, want)
	}
}

// withEveryMetric adds to withEveryQueueState what only a held topic, a missing one, a request and a transaction report.
func (b *broker) withEveryMetric() scrape {
	b.t.Helper()
	b.withEveryQueueState()
	b.answerARequest()
	b.waitAtACut()
	b.holdBack("old", "idle")
	b.topicWith("table", compacted(0))
	b.bound("ranked", queueMode, prioritized("calls", 1))
	b.topic("gone", 1)
	b.bind("idle", whole("gone"))
	b.deleteTopic("gone")
	must(0, b.trySendIn(b.abortAll(b.commitAll(b.begin("p"))), "table", 0, changes("a=1")))(b.t)
	must(b.publish("table", 0, together(delayed("a=2", time.Hour))))(b.t)
	b.awaitMetrics(map[string]float64{"arus_topic_scheduled_records table": 1, "arus_topic_scheduled_lateness_seconds table": 0})
	b.eventually("the open transaction had an age", func() bool { return b.scrape().value("arus_topic_open_transaction_age_seconds table") != absent })
	return b.awaitMetrics(map[string]float64{
		"arus_topic_held_records old idle expired": 2, "arus_group_missing_topic idle gone": 1, "arus_transactions_open": 1,
		"arus_transactions_ended_total committed": 1, "arus_transactions_ended_total aborted": 1, "arus_transactions_ended_total timed_out": 0,
	})
}

func TestTheAlertsAndTheManualNameRealMetrics(t *testing.T) {
	t.Parallel()
	s := start(t).withEveryMetric()
	t.Run("alerts", func(t *testing.T) { checkAlerts(t, s) })
	t.Run("manual", func(t *testing.T) { checkManual(t, s) })
}

func checkAlerts(t *testing.T, s scrape) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	must(0, yaml.Unmarshal(must(os.ReadFile("../deploy/alerts.yaml"))(t), &file))(t)
	// Whatever else is a word in a rule has to be a metric or a label. Prometheus itself adds the last three.
	builtIn := strings.Fields("and by min max sum rate increase predict_linear histogram_quantile up job instance")
	equal(t, "groups of rules", len(file.Groups), 3)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			var metrics, labels []string
			for _, word := range submatches(`"[^"]*"|\b([a-z]\w*)`, rule.Expr) {
				if metric := strings.TrimSuffix(word, "_bucket"); s[metric] != nil {
					metrics = append(metrics, metric)
				} else {
					labels = append(labels, word)
				}
			}
			for _, label := range append(labels, submatches(`\$labels\.(\w+)`, rule.Annotations.Summary)...) {
				lacks := func(metric string) bool { return !s.hasLabel(metric, label) }
				if !slices.Contains(builtIn, label) && (len(metrics) == 0 || slices.ContainsFunc(metrics, lacks)) {
					t.Errorf("%s: %s is neither a metric nor a label of %v", rule.Alert, label, metrics)
				}
			}
			for _, value := range submatches(`="([^"]*)"`, rule.Expr) {
				if len(metrics) > 0 && s.value(metrics[0]+" "+value) == absent {
					t.Errorf("%s: no series of %s has %q", rule.Alert, metrics[0], value)
				}
			}
		}
	}
}

// submatches returns what the pattern's one group catches.
func submatches(pattern, text string) (caught []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		if match[1] != "" {
			caught = append(caught, match[1])
		}
	}
	return caught
}

// manualRows returns the cells of each metric's row: its two names and its labels.
func manualRows(t *testing.T) [][]string {
	page := string(must(os.ReadFile("../docs/guides/monitoring.md"))(t))
	return regexp.MustCompile("(?m)^\\| `(\\w+)` \\| `([\\w.]+)` \\|([^|]*)\\|").FindAllStringSubmatch(page, -1)
}

func checkManual(t *testing.T, s scrape) {
	labels := map[string]string{"topic": "messaging_destination_name", "group": "messaging_consumer_group_name", "reason": "error_type", "state": "state"}
	unlisted := maps.Clone(s)
	for _, row := range manualRows(t) {
		name := row[1]
		if delete(unlisted, name); s[name] == nil {
			t.Errorf("there is no %s", name)
		}
		for short, label := range labels {
			if listed := strings.Contains(row[3], short); listed != s.hasLabel(name, label) {
				t.Errorf("that %s has the label %s is not %t", name, label, listed)
			}
		}
	}
	for name := range unlisted {
		if !strings.HasPrefix(name, "go_") && name != "target_info" {
			t.Errorf("the manual lacks %s", name)
		}
	}
}

type grpcReceiver struct {
	collector.UnimplementedMetricsServiceServer
	exports chan *collector.ExportMetricsServiceRequest
}

func (r grpcReceiver) Export(_ context.Context, req *collector.ExportMetricsServiceRequest) (*collector.ExportMetricsServiceResponse, error) {
	r.exports <- req
	return new(collector.ExportMetricsServiceResponse), nil
}

func TestShutdownExportsAllThatTheManualLists(t *testing.T) {
	socket, receiver := must(net.Listen("tcp", "127.0.0.1:0"))(t), grpcReceiver{exports: make(chan *collector.ExportMetricsServiceRequest, 1)}
	service := grpc.NewServer()
	collector.RegisterMetricsServiceServer(service, receiver)
	go func() { _ = service.Serve(socket) }()
	defer service.Stop()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+socket.Addr().String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	t.Setenv("OTEL_METRIC_EXPORT_INTERVAL", "3600000")
	global := otel.GetMeterProvider()
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: 1}))(t)
	b.withEveryMetric()
	must(0, b.server.Shutdown(b.ctx))(t)

	equal(t, "exports", len(receiver.exports), 1)
	exported := map[string]bool{}
	for _, scope := range (<-receiver.exports).GetResourceMetrics()[0].GetScopeMetrics() {
		for _, m := range scope.GetMetrics() {
			exported[m.GetName()] = true
		}
	}
	for _, row := range manualRows(t) {
		equal(t, "whether there is "+row[2], exported[row[2]], true)
	}
	equal(t, "whether the global provider is the same", otel.GetMeterProvider() == global, true)
}

func TestAFailingExportIsLoggedOnceWithoutItsSecrets(t *testing.T) {
	var requests atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		w.Header().Set("Connection", "close")
		http.Error(w, "unknown key "+r.Header.Get("Api-Key"), http.StatusUnauthorized)
	}))
	t.Cleanup(receiver.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", strings.Replace(receiver.URL, "//", "//ann:hunter1@", 1))
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=Key%20hunter2")
	t.Setenv("OTEL_METRIC_EXPORT_INTERVAL", "10")

	for name, off := range map[string]string{"OTEL_METRICS_EXPORTER": "none", "OTEL_SDK_DISABLED": "true"} {
		t.Setenv(name, off)
		must(0, start(t).server.Shutdown(t.Context()))(t)
		equal(t, "requests with "+name, requests.Load(), 0)
		t.Setenv(name, "")
	}
	v := startGuarded(t, Config{})
	v.eventually("three exports had failed", func() bool { return requests.Load() > 3 })
	equal(t, "complaints", v.log.count("unknown key"), 1)
	equal(t, "secrets", v.log.count("hunter"), 0)
}

func TestBadOTLPVariablesStopTheStart(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:0")
	disk := simdisk.New(1) // Each failure must leave it unlocked.
	for name, value := range map[string]string{"PROTOCOL": "http/json", "ENDPOINT": "127.0.0.1:0"} {
		t.Setenv("OTEL_EXPORTER_OTLP_METRICS_"+name, value)
		if _, err := startOn(t, disk, Config{}); !strings.Contains(fmt.Sprint(err), "OTEL_EXPORTER_OTLP_"+name) {
			t.Errorf("with the %s %s: got %v", name, value, err)
		}
		t.Setenv("OTEL_EXPORTER_OTLP_METRICS_"+name, "")
	}
}
