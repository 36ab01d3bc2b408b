package tests

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// startAtomic starts an atomic produce to topic "t" that has stored a line, and whose input stays open.
func (b *broker) startAtomic(line string, flags ...string) (*process, *os.File) {
	b.t.Helper()
	r, w := pipe(b.t)
	p := b.start(r, append([]string{"produce", "t", "--atomic"}, flags...)...)
	before := b.logEnd()
	_, err := io.WriteString(w, line)
	check(b.t, err)
	eventually(b.t, "the line is stored", func() bool { return b.logEnd() > before })
	return p, w
}

// logEnd returns the end offset of partition 0 of topic "t".
func (b *broker) logEnd() int64 {
	type described struct {
		Partitions []struct {
			End int64 `json:"end_offset"`
		} `json:"partition_status"`
	}
	return parse[described](b.t, b.run("topic", "describe", "t", "--output", "json"))[0].Partitions[0].End
}

func TestAnOpenTransactionIsShownAndCanBeAborted(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce("before\n", "t")
	load, input := b.startAtomic("open\n", "--producer", "slow")
	b.produce("behind\n", "t")

	readers := []*process{
		b.start(nil, "consume", "t"), b.start(nil, "consume", "t", "--group", "s"), b.start(nil, "consume", "t", "--group", "q", "--mode", "queue"),
	}
	contains(t, b.run("topic", "describe", "t"), "held back at 1 by a transaction of slow")
	contains(t, b.run("topic", "describe", "t", "--output", "json"), `"held_back":{"offset":1,"producer":"slow","since":"2`)
	contains(t, b.run("transaction", "list", "--output", "json"), `"state":"open"`, `"topics":[{"topic":"t","partitions":[0]}]`)
	contains(t, b.run("__complete", "transaction", "abort", ""), "slow\n")
	for _, reader := range readers {
		equal(t, "what can be read", reader.Succeeds(), "before\n")
		contains(t, reader.Stderr.String(), "offsets 1 to 2 of t partition 0 are held back by an open transaction of producer slow")
	}

	describe := b.start(nil, "group", "describe", "q")
	describe.Succeeds()
	contains(t, describe.Stderr.String(), "Not counted: offsets 1 to 2 of t partition 0 are held back by an open transaction of producer slow")

	unanswered := b.start(nil, "transaction", "abort", "slow")
	unanswered.Fails("--yes")
	contains(t, unanswered.Stderr.String(), "No reader will get its records")
	contains(t, b.run("transaction", "abort", "slow", "--yes", "--output", "json"), `"aborted":true`)
	check(t, input.Close())
	load.Fails("an operator aborted it", "nothing was stored")
	for _, group := range []string{"s", "q"} {
		member := b.start(nil, "consume", "--group", group)
		equal(t, "the rest", member.Succeeds(), "behind\n")
		equal(t, "stderr", member.Stderr.String(), "")
	}
}

func TestAnInterruptedAtomicProduceStoresNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	load, _ := b.startAtomic("part\n")
	load.Signal(os.Interrupt)
	load.Fails("interrupted; nothing was stored")
	b.produce("next\n", "t")
	equal(t, "the records", b.run("consume", "t"), "next\n")
}

func TestAKilledLoadGoesOnWithNoDuplicate(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	for _, end := range []int{1000, 2000, 3000} {
		r, w := pipe(t)
		load := b.start(r, "produce", "t", "--producer", "loader")
		_, err := io.WriteString(w, numbers(0, end))
		check(t, err)
		b.run("consume", "t", "--follow", "--max", strconv.Itoa(end))

		// These are most likely stored and not committed when the kill comes.
		before := b.logEnd()
		_, err = io.WriteString(w, numbers(end, end+500))
		check(t, err)
		eventually(t, "more is stored", func() bool { return b.logEnd() > before })
		load.Kill()
	}
	b.produce(numbers(0, 4000), "t", "--producer", "loader")
	equal(t, "the records", b.run("consume", "t"), numbers(0, 4000))
}

func TestARepairKeepsTheOutcomesOfTransactions(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce("committed\n", "t", "--producer", "first-name")
	aborted, _ := b.startAtomic("aborted\n", "--producer", "second-name")
	b.produce("doomed\n", "t")
	aborted.Signal(os.Interrupt)
	aborted.Fails()
	open, _ := b.startAtomic("open\n", "--producer", "third-name")
	open.Kill()
	b.produce("last\n", "t")
	b.Terminate()
	contains(t, offline(t, "inspect", filepath.Join(b.Dir, "t-0"), "--output", "json").Succeeds(), `"state":"ok"`, `"records":5,`)

	// The damage is to a record, and to the entries that begin and end each transaction.
	segment := filepath.Join(b.Dir, "t-0", "00000000000000000000.log")
	for _, text := range []string{"doomed", "first-name", "first-name", "second-name", "second-name", "third-name"} {
		flipByteOf(t, segment, text)
	}
	offline(t, "inspect", b.Dir).Fails("damage in 1 partition")
	offline(t, "repair", b.Dir, "--yes").Succeeds()

	b = serve(t, b.Dir)
	equal(t, "the records while one transaction is open", b.run("consume", "t"), "committed\n")
	b.run("transaction", "abort", "third-name", "--yes")
	equal(t, "the records", b.run("consume", "t"), "committed\nlast\n")
}
