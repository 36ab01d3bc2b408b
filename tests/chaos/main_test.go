package chaos

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

var (
	setupsFlag = flag.String("setups", "binary-1,binary-3,simulated-1,simulated-4", "each is binary or simulated, and a number of brokers")
	faultsFlag = flag.String("faults", "mixed", "mixed, each (alone, in turn), or the names of faults to mix, joined by +")
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seeds      = flag.Uint64("seeds", 1, "how many seeds each setup runs")
	duration   = flag.Duration("duration", 5*time.Second, "how long a run goes on starting rounds of faults, at least")
	rounds     = flag.Int("rounds", 2, "how many rounds a run has, at least")
)

func TestMain(m *testing.M) {
	m.Run() // The testing package exits with its result.
	totals.print()
}

func TestChaos(t *testing.T) {
	testtool.Need(t, testtool.Java)
	// Build before any run begins, so that the build does not count as a part of one.
	testbroker.Binary(t)
	goActor(t)
	kafkaActor(t)
	seed := *firstSeed
	for range *seeds {
		for name := range strings.SplitSeq(*setupsFlag, ",") {
			setup, err := parseSetup(name)
			need(t, err)
			mixes := []string{*faultsFlag}
			if *faultsFlag == "each" {
				mixes = setup.faults()
			}
			for _, mix := range mixes {
				s := scenario{setup: setup, mix: mix, seed: seed}
				t.Run(fmt.Sprintf("%s/%s/seed=%d", setup, mix, seed), func(t *testing.T) {
					t.Parallel()
					s.play(t)
				})
				seed++
			}
		}
	}
}

func goActor(t testing.TB) string { return testbroker.Build(t, "chaos-actor", "tests/chaos/actor") }

func kafkaActor(t testing.TB) string {
	return testbroker.Build(t, "chaos-kafka-actor", "tests/chaos/kafkaactor")
}

func need(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// totals sums up the runs that passed.
var totals = tally{counts: map[string]int{}}

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
}

func (t *tally) print() {
	for _, what := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Printf("%10d  %s\n", t.counts[what], what)
	}
}
