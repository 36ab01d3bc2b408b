// Bench measures Arus beside Kafka, NATS and RabbitMQ on this machine, and writes
// docs/reference/comparison.md. `make bench` installs them, and runs it from the repository's root.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

var (
	only     = flag.String("only", "", "run only the `CONTEST/ENTRY` names that match, and write no page")
	runs     = flag.Int("runs", 5, "how many runs of each entry count")
	warmUps  = flag.Int("warm-ups", 4, "how many come first and do not")
	duration = flag.Duration("duration", 3*time.Second, "how long each run sends")
	scratch  = flag.String("dir", os.TempDir(), "a folder on the disk to measure")
	profiles = flag.String("profiles", "", "write processor profiles of Arus and of this driver to this `FOLDER`; it slows both")
)

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	all := results{}
	for _, c := range contests {
		if err := c.hold(ctx, chosen, all); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	if len(all) == 0 {
		return fmt.Errorf("no entry matches %q", *only)
	}
	rows, forScale := all.compare(targets), all.compare(yardsticks)
	fmt.Print(table(rows), list(forScale))
	if *only != "" {
		return nil
	}
	return writePage("docs/reference", rows, forScale)
}
