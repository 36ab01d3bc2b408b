package integration

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// workerVariable has a broker's address if the test binary is to run a worker instead of tests.
const workerVariable = "ARUS_TEST_WORKER_OF"

// runWorker forwards records exactly once until it is killed. args are its producer's name, and the number of records
// after which it says so on stdout. It then holds its next record, so that it cannot finish before the kill.
func runWorker(broker string, args []string) {
	client := must(arus.NewClient(arus.Config{Servers: []string{broker}}))
	cfg, output, left := member(), toOut(), must(strconv.Atoi(args[1]))
	cfg.MemberID, cfg.Concurrency, output.Name = "worker", 1, args[0]
	cfg.Prefetch = 200 // After a kill, a queue delivers each record that the worker held alone.
	if output.Name == "" {
		output.Timeout = time.Second // Readers wait that long after a kill.
	}
	c := must(client.NewExactlyOnceConsumer(context.Background(), cfg, output, func(ctx context.Context, r *arus.Record, out *arus.Output) error {
		left--
		if left == 0 {
			fmt.Println("enough")
			select {}
		}
		return forward(ctx, r, out)
	}))
	<-c.Done()
	log.Fatal(c.Err())
}

func TestAWorkerThatIsKilledThreeTimesRepeatsNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		const records = 20_000
		broker := testbroker.Start(t, server.Config{})
		client := newClient(t, broker.Addr())
		createPipeline(t, client, mode, 4)
		fillKeyed(t, client, records, 5000)
		start := func(name string, handles int) *testbroker.Process {
			cmd := exec.Command(os.Args[0], name, strconv.Itoa(handles))
			cmd.Env = append(os.Environ(), workerVariable+"="+broker.Addr())
			testbroker.DieWithTest(cmd)
			return testbroker.StartProcess(t, cmd)
		}
		for _, name := range []string{"", "worker", "worker"} {
			worker := start(name, 5000)
			worker.Await(&worker.Stdout, "enough")
			worker.Kill()
		}
		start("worker", -1)
		awaitSettled(t, client)
		wantEqual(t, outputsOf(t, client), span(0, records)...)
	})
}

// feedDuring stores keyed records in topic "t" while do runs, and returns how many.
func feedDuring(t *testing.T, client *arus.Client, do func()) (count int) {
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var feeder sync.WaitGroup
	feeder.Go(func() {
		for ; ctx.Err() == nil; count++ {
			r := numbered(count)
			r.Key = []byte(strconv.Itoa(count % 500))
			if err := p.Send(t.Context(), r, nil); err != nil {
				t.Error(err)
				return
			}
			if count%5 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
	})
	do()
	stop()
	feeder.Wait()
	check(t, p.Close(bounded(t)))
	return count
}

// awaitCommitting waits until some transaction is open, so that the next fault finds one under way.
func awaitCommitting(t *testing.T, client *arus.Client) (producer string) {
	t.Helper()
	eventually(t, "a transaction is open", func() bool {
		for _, producer = range producerNames(t, client, nil) {
			return true
		}
		return false
	})
	return producer
}

func TestOutputsAreExactThroughLostAnswersAbortsAndRebalances(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		ctx, broker := bounded(t), arustest.Start(t)
		client, way := broker.Client(), startProxy(t, broker.Addr())
		createPipeline(t, client, mode, 4)
		cfg := member()
		cfg.SessionTimeout, cfg.Concurrency = 300*time.Millisecond, 4
		proxied := newExactlyOnce(t, configuredClient(t, arus.Config{Servers: []string{way.addr()}, ServersOnly: true}), cfg, toOut(), forward)
		faults := []func(producer string){
			func(string) { way.cut() },
			func(string) { // Requests take effect, and their answers are lost.
				before := way.returned.Load()
				way.mute()
				eventually(t, "an answer is lost", func() bool { return way.returned.Load() > before })
				way.cut()
			},
			func(producer string) { _, _ = client.Admin().AbortTransaction(ctx, producer) }, // Its consumer may have closed.
			func(producer string) { _, _ = client.Admin().DeleteProducer(ctx, producer) },
			func(string) {
				other := newExactlyOnce(t, client, member(), toOut(), forward)
				awaitCommitting(t, client)
				check(t, other.Close(ctx))
			},
		}
		count := feedDuring(t, client, func() {
			for i := range 4 * len(faults) {
				faults[i%len(faults)](awaitCommitting(t, client))
			}
			// The member loses its session with outputs in hand, and another takes its records.
			awaitCommitting(t, client)
			way.refusing.Store(true)
			way.cut()
			newExactlyOnce(t, client, member(), toOut(), forward)
			eventually(t, "the member is gone", func() bool { return summary(t, client).GetMembers() == 1 })
			way.refusing.Store(false)
		})
		awaitSettled(t, client)
		check(t, proxied.Close(ctx))
		wantEqual(t, outputsOf(t, client), span(0, count)...)
	})
}

// Each broker stays down until the members have gone on without it. So each member loses its session's broker, and the
// coordinator moves.
func TestOutputsAreExactThroughTheLossOfEachBroker(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arus.Mode) {
		brokers := testbroker.StartCluster(t, 3, server.Config{})
		addrs := []string{brokers[0].Addr(), brokers[1].Addr(), brokers[2].Addr()}
		client := newClient(t, addrs...)
		createPipeline(t, client, mode, 3)
		for i := range addrs {
			newExactlyOnce(t, newClient(t, slices.Concat(addrs[i:], addrs[:i])...), member(), toOut(), forward)
		}
		count := feedDuring(t, client, func() {
			for _, b := range brokers {
				awaitCommitting(t, client)
				b.Crash()
				awaitPassed(t, client)
				b.Start()
				b.AwaitReady()
			}
		})
		awaitSettled(t, client)
		wantEqual(t, outputsOf(t, client), span(0, count)...)
	})
}

// awaitPassed waits until group "g" has settled the records that each partition has now.
func awaitPassed(t *testing.T, client *arus.Client) {
	t.Helper()
	ends := map[int]int64{}
	eventually(t, "the group has gone on", func() bool {
		res, err := client.Admin().DescribeGroup(bounded(t), "g")
		passed := err == nil
		for i, p := range res.GetPartitions() {
			if _, known := ends[i]; !known && p.GetError() == nil {
				ends[i] = p.GetEndOffset()
			}
			passed = passed && p.GetError() == nil && p.GetCommittedOffset() >= ends[i]
		}
		return passed
	})
}
