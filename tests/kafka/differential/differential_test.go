package differential

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var onlyScripts = flag.String("scripts", "", "run only the scripts that this matches, and do not check that the table and the keys are covered")

// scripts send the requests. Each has topics and groups of its own.
var scripts = map[string]func(*session){
	"framing": framing, "metadata": metadata, "coordinators": coordinators, "sasl": authentication,
	"produce": produce, "batches": badBatches, "idempotence": idempotence,
	"fetch": fetch, "positions": positions, "delete-records": deleteRecords,
	"create-topics": createTopics, "change-topics": changeTopics, "configs": describeConfigs, "alter-configs": alterConfigs,
	"commits": commits, "group-admin": groupAdmin,
	"join": badJoins, "classic": classicGroup, "rebalance": classicRebalance, "static": staticMember,
	"heartbeat": badHeartbeats, "consumer": consumerGroup, "subscriptions": consumerSubscriptions,
	"share-heartbeats": shareHeartbeats, "share-sessions": shareSessions, "share-offsets": shareOffsets,
	"transactions": transactions, "fencing": fencing, "transaction-timeout": transactionTimeout,
	"transactional-offsets": transactionalOffsets, "list-transactions": listTransactions,
}

// A comparison collects the differences between the brokers.
type comparison struct {
	kafka, arus target
	versions    map[kmsg.Key]versionRange // that both have

	mu sync.Mutex
	// differences has the versions in which each difference occurs.
	differences map[string][]int16
	compared    map[kmsg.Key][]int16
	answers     int
}

func TestDifferential(t *testing.T) {
	c := comparison{kafka: startKafka(t), arus: startArus(t), differences: map[string][]int16{}, compared: map[kmsg.Key][]int16{}}
	c.versions = commonVersions(t, c.kafka, c.arus)
	run := strconv.FormatInt(time.Now().Unix(), 36) // Kafka may have the topics of an earlier run.
	t.Run("scripts", func(t *testing.T) {
		for name, script := range scripts {
			if !regexp.MustCompile(*onlyScripts).MatchString(name) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				for pass := range c.passes() {
					c.compare(t, script, pass, fmt.Sprintf("%s-%s-%d-", run, name, pass))
				}
			})
		}
	})
	t.Logf("compared %d answers to %d kinds of request, and found %d differences", c.answers, len(c.compared), len(c.differences))
	unused := c.reportUnexpected(t)
	if *onlyScripts != "" {
		return
	}
	for _, pattern := range unused {
		t.Errorf("an expected difference no longer occurs: %s", pattern)
	}
	for key, r := range c.versions {
		for version := r.lowest; version <= r.highest; version++ {
			if !slices.Contains(c.compared[key], version) {
				t.Errorf("no script sends version %d of %s", version, key.Name())
			}
		}
	}
}

// passes returns how many runs of a script it takes to send every version of every request.
func (c *comparison) passes() (count int16) {
	for _, r := range c.versions {
		count = max(count, r.highest-r.lowest+1)
	}
	return count
}

// compare runs a script on each broker, and notes how their answers differ.
func (c *comparison) compare(t *testing.T, script func(*session), pass int16, prefix string) {
	play := func(on target) []answer {
		s := newSession(t, on, c.versions, pass, prefix)
		defer s.close()
		script(s)
		return s.answers
	}
	fromKafka, fromArus := play(c.kafka), play(c.arus)
	if len(fromKafka) != len(fromArus) {
		t.Fatalf("the script took %d steps on Kafka, and %d on Arus", len(fromKafka), len(fromArus))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, want := range fromKafka {
		c.answers++
		c.compared[want.key] = append(c.compared[want.key], want.version)
		for _, difference := range differences("", want.fields, fromArus[i].fields) {
			line := fmt.Sprintf("%s, %s | %s", want.key.Name(), want.step, difference)
			c.differences[line] = append(c.differences[line], want.version)
		}
	}
}

// reportUnexpected fails the test for each difference that the table lacks. It returns the patterns that match none.
func (c *comparison) reportUnexpected(t *testing.T) (unused []string) {
	unexpected := maps.Clone(c.differences)
	for _, entry := range expected {
		for _, pattern := range entry.patterns {
			re := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
			if !slices.ContainsFunc(slices.Collect(maps.Keys(c.differences)), re.MatchString) {
				unused = append(unused, fmt.Sprintf("%s (%s)", pattern, entry.reason))
			}
			maps.DeleteFunc(unexpected, func(line string, _ []int16) bool { return re.MatchString(line) })
		}
	}
	for _, line := range slices.Sorted(maps.Keys(unexpected)) {
		t.Errorf("%s   in versions %v", line, slices.Compact(slices.Sorted(slices.Values(unexpected[line]))))
	}
	return unused
}

type versionRange struct{ lowest, highest int16 }

// commonVersions returns, for each key that Arus advertises, the versions that Kafka has too.
func commonVersions(t *testing.T, kafka, arus target) map[kmsg.Key]versionRange {
	advertised := func(on target) map[kmsg.Key]versionRange {
		s := newSession(t, on, nil, 0, "")
		defer s.close()
		ranges := map[kmsg.Key]versionRange{}
		for _, k := range prepare[*kmsg.ApiVersionsResponse](s, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
			ranges[kmsg.Key(k.ApiKey)] = versionRange{k.MinVersion, k.MaxVersion}
		}
		return ranges
	}
	common, inKafka := advertised(arus), advertised(kafka)
	for key, r := range common {
		other, found := inKafka[key]
		r = versionRange{max(r.lowest, other.lowest), min(r.highest, other.highest)}
		if !found || r.lowest > r.highest {
			t.Fatalf("Kafka has none of Arus's versions of %s", key.Name())
		}
		common[key] = r
	}
	// Both advertise older versions of Produce, and take no records in them. The script for produce tries those.
	common[kmsg.Produce] = versionRange{firstBatchProduce, common[kmsg.Produce].highest}
	return common
}
