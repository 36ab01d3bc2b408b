package load

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// BenchmarkJava runs the Java client and the Go client in turn against one
// broker, after a round that warms both up.
func BenchmarkJava(b *testing.B) {
	testtool.Need(b, testtool.Java)
	for _, load := range []struct{ bytes, records int }{{100, 5_000_000}, {1024, 600_000}} {
		b.Run(fmt.Sprint(load.bytes, "B"), func(b *testing.B) {
			broker := startBroker(b)
			broker.recordBytes = load.bytes
			java := startJava(b, broker)
			var rates [4]float64
			for _, round := range []string{"warm", "timed"} {
				broker.topic = "go-" + round
				p, javaTopic := broker.producer(), "java-"+round
				_, err := broker.Admin().CreateTopic(b.Context(), javaTopic, nil)
				check(b, err)
				for i, work := range []func(){
					func() { broker.produce(p, load.records) },
					func() { java("produce", javaTopic, load.records) },
					func() { broker.consume(load.records) },
					func() { java("consume", javaTopic, load.records) },
				} {
					began := time.Now()
					work()
					rates[i] = float64(load.records) / time.Since(began).Seconds()
				}
				broker.checkCommitted(javaTopic, load.records)
			}
			b.ReportMetric(0, "ns/op")
			for i, unit := range []string{"go-in/s", "java-in/s", "go-out/s", "java-out/s"} {
				b.ReportMetric(rates[i], unit)
			}
			b.ReportMetric(rates[1]/rates[0], "java/go-in")
			b.ReportMetric(rates[3]/rates[2], "java/go-out")
		})
	}
}

// startJava returns a function that has the Java client do some work, and waits for it.
func startJava(b *testing.B, broker *broker) func(work, topic string, records int) {
	cmd := exec.Command("../../bin/java-program", "Benchmark", broker.report().Addr)
	cmd.Stderr = os.Stderr
	stdin, stdout := converse(b, cmd)
	answers := bufio.NewReader(stdout)
	return func(work, topic string, records int) {
		_, err := fmt.Fprintln(stdin, work, topic, records, broker.recordBytes)
		check(b, err)
		_, err = answers.ReadString('\n')
		check(b, err)
	}
}
