package server_test

import (
	"fmt"
	"testing"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

func TestAfterARepairOfTheJournalNoOffsetIsUsedTwice(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 8)
	stream := must(b.Produce(b.ctx))(t)
	var acknowledged int64
	b.eventually("the journal is in use", func() bool {
		sendAll(t, stream, to("t", 0, batchOf("a")), to("t", 1, batchOf("b")), to("t", 2, batchOf("c")), to("t", 3, batchOf("d")))
		acknowledged++
		_, err := b.disk.Stat("data/journal")
		return err == nil && acknowledged > 20
	})
	s := b.join(member("g", "m", "t"))
	s.take(1)
	disk := b.disk.CutPower()
	b.stop()
	for _, name := range must(disk.List("data/journal"))(t) {
		file := must(disk.Open("data/journal/"+name, vfs.ReadWrite))(t)
		must(0, file.Truncate(0))(t)
		must(0, file.Close())(t)
	}

	options := partitions.RepairOptions{InspectOptions: partitions.InspectOptions{FS: disk}, BrokerState: true}
	for _, report := range must(cluster.Repair("data", options))(t) {
		equal(t, fmt.Sprint("the error of ", report.Dir), report.Err, nil)
	}
	b = must(startOn(t, disk, Config{}))(t)
	for i := range int32(4) {
		if offset := must(b.publish("t", i, batchOf("new")))(t).GetBaseOffset(); offset < acknowledged {
			t.Errorf("partition %d gave offset %d again, after acknowledging %d records", i, offset, acknowledged)
		}
		values := must(b.values("t", i))(t)
		equal(t, "the last record", values[len(values)-1], "new")
	}
}
