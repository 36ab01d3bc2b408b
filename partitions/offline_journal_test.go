package partitions_test

import (
	"fmt"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/meta"
)

func TestALogWhoseTornTailHasWholeFramesSkipsOffsetsToo(t *testing.T) {
	disk := simdisk.New(1)
	s := open(disk)
	l := must(s.Create(orders, origin))
	start := l.End()
	appendElection(l)
	fill(l, 3)
	check(s.Close())

	// Nothing was synced. A power cut lost the election's entry, kept the next, and tore the one after that.
	check(meta.CreateMark(disk, ordersDir, meta.Record{Point: index.Point(start), TopicID: orders.TopicID}))
	tamper(disk, ordersDir+"/00000000000000000000.log", func(b []byte) []byte {
		clear(b[:batch.Overhead])
		return b[:batch.Overhead+frameSize+frameSize/2]
	})
	equal(t, "the damage", fmt.Sprint(inspect(disk).Damage), "[]")
	check(vfs.WriteFile(disk, dataDir+"/skip-offsets", []byte("1000\n")))

	only(partitions.Repair(dataDir, repairOn(disk)))

	equal(t, "the next offset", inspect(disk).End.Offset, start.Offset+1000)
}
