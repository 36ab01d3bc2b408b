package kafka

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

const (
	franzGoPackage = "github.com/twmb/franz-go/pkg/kgo"
	franzGoProgram = "bin/kafka/franz-go.test"
)

// franzGoTests are those of franz-go's tests that use a broker, and that Arus passes.
var franzGoTests = []string{
	"Test848RegexBrokerResolves", "TestAddRemovePartitions", "TestClient_Produce", "TestClient_ProduceLargeMessages",
	"TestConsumeMaxDecompressBatchBytes", "TestConsumeRegex", "TestConsumeTopicRetrieval", "TestConsumeTopicRetrieval_Many",
	"TestDirectPartitionPurge", "TestGroupETL", "TestGroupSimple", "TestHookPollStart", "TestIssue1034", "TestIssue325",
	"TestIssue337", "TestIssue434", "TestIssue523", "TestIssue648", "TestIssue769", "TestIssue810", "TestIssue831",
	"TestIssue865", "TestIssueFetchLargerThanBrokerMaxReadBytes", "TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",
	"TestPauseIssue489", "TestPauseIssueOct2023", "TestPing", "TestPooling", "TestTxnEtl", "TestUnknownGroupOffsetFetchPinned",
}

// franzGoSkips skips itself on a broker that advertises the oldest versions of Produce, as Kafka and Arus both do.
const franzGoSkips = "TestIssueProduceBrokerTooOldFailsRecords"

// franzGoShareTests are those of share groups. Arus passes them too.
var franzGoShareTests = []string{
	"TestConsumeRegexShareSkipsInternal", "TestShareGroup", "TestShareGroupAckOnClose", "TestShareGroupETL", "TestShareGroupOffsetsAdmin",
}

func TestFranzGoSuite(t *testing.T) {
	testtool.Make(t, franzGoProgram)
	listed := slices.Concat(franzGoTests, franzGoShareTests, []string{franzGoSkips})
	slices.Sort(listed)
	equal(t, "franz-go's tests that use a broker", franzGoBrokerTests(t), listed)

	onOneBrokerAndThree(t, func(t *testing.T, c cluster) {
		// The tests of patterns need a topic that is marked as internal, and expect this one. Arus keeps no offsets in it.
		c.createTopic(t, "__consumer_offsets", 1)
		want := allPass(slices.Concat(franzGoTests, franzGoShareTests))
		want[franzGoSkips] = "SKIP"
		runFranzGo(t, c, want)
	})
}

// TestFranzGoSample is the part of the suite that `make test` has time for.
func TestFranzGoSample(t *testing.T) {
	t.Parallel()
	testtool.Make(t, franzGoProgram)
	sample := []string{"TestAddRemovePartitions", "TestClient_Produce", "TestGroupSimple", "TestIssue1034", "TestIssue325", "TestIssue337", "TestShareGroup"}
	runFranzGo(t, startCluster(t, 3), allPass(sample))
}

func allPass(tests []string) map[string]string {
	results := map[string]string{}
	for _, name := range tests {
		results[name] = "PASS"
	}
	return results
}

var testResult = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): (\S+)`)

// runFranzGo runs the tests that want names. Each must have its result there, and every subtest must pass.
func runFranzGo(t *testing.T, c cluster, want map[string]string) {
	t.Helper()
	runFranzGoAt(t, c.addr(), len(c), want)
}

func runFranzGoAt(t *testing.T, server string, replicas int, want map[string]string) {
	t.Helper()
	names := strings.Join(slices.Sorted(maps.Keys(want)), "|")
	// These tests spend most of their time waiting, so many run at once.
	cmd := exec.Command(inRepository(franzGoProgram), "-test.v", "-test.parallel=8", "-test.timeout=10m", "-test.run=^("+names+")$")
	cmd.Env = append(cmd.Environ(), "KGO_SEEDS="+server, fmt.Sprint("KGO_TEST_RF=", replicas), "KGO_TEST_RECORDS=10000")
	var clientLog strings.Builder
	cmd.Stderr = &clientLog
	testbroker.DieWithTest(cmd)
	output, err := cmd.Output()

	got, subtests := map[string]string{}, 0
	for _, match := range testResult.FindAllStringSubmatch(string(output), -1) {
		result, name := match[1], match[2]
		if strings.Contains(name, "/") && result == "PASS" {
			subtests++
		} else {
			got[name] = result
		}
	}
	if err != nil || !maps.Equal(got, want) {
		t.Fatalf("franz-go's tests (%v):\n got %v\nwant %v\n%s\n%s", err, got, want, output, testbroker.Abridged(clientLog.String()))
	}
	t.Logf("%d tests and %d subtests ran", len(got), subtests)
}

// franzGoBrokerTests finds, in franz-go's source, the tests that make a client for the broker under test.
func franzGoBrokerTests(t *testing.T) (tests []string) {
	dir := start(t, exec.Command("go", "list", "-f", "{{.Dir}}", franzGoPackage), "").Succeeds()
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(dir), "*_test.go"))
	check(t, err)
	for _, file := range files {
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		check(t, err)
		for _, declaration := range source.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && strings.HasPrefix(f.Name.Name, "Test") && usesBroker(f) {
				tests = append(tests, f.Name.Name)
			}
		}
	}
	slices.Sort(tests)
	return tests
}

func usesBroker(test *ast.FuncDecl) bool {
	helpers := []string{"adm", "getSeedBrokers", "newTestClient", "testClientOpts", "tmpTopic", "tmpTopicPartitions"}
	for node := range ast.Preorder(test) {
		if name, ok := node.(*ast.Ident); ok && slices.Contains(helpers, name.Name) {
			return true
		}
	}
	return false
}
