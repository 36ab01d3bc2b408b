package server_test

import (
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/vfs"
)

// A meteredDisk counts the bytes that are read from its files.
type meteredDisk struct {
	vfs.FS
	read *atomic.Int64
}

type meteredFile struct {
	vfs.File
	read *atomic.Int64
}

func (d meteredDisk) Open(name string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(name, mode)
	if err != nil {
		return nil, err
	}
	return meteredFile{file, d.read}, nil
}

func (f meteredFile) ReadAt(p []byte, pos int64) (int, error) {
	n, err := f.File.ReadAt(p, pos)
	f.read.Add(int64(n))
	return n, err
}

func TestListingFilteredGroupsReadsNoMoreThanDescribingOne(t *testing.T) {
	t.Parallel()
	read := new(atomic.Int64)
	server := testbroker.New(t, Config{Logger: slog.New(slog.DiscardHandler)})
	server.Disk = meteredDisk{simdisk.New(1), read}
	server.Start()
	b := visitor{broker: &broker{t: t, ctx: t.Context(), server: server}}.over(cleartextHTTP2())

	const groups, records, recordBytes = 40, 64, 32 << 10
	b.topic("t", 1)
	for i := range records {
		record := &arusv1.Record{Route: []string{"even", "odd"}[i%2], Value: make([]byte, recordBytes)}
		must(b.publish("t", 0, &arusv1.Batch{Records: []*arusv1.Record{record}}))(t)
	}
	for i := range groups {
		b.bound(fmt.Sprint("far", i), streamMode, only("t", "even"))
	}
	b.bound("near", streamMode, &arusv1.Binding{Topic: "t", Filter: matching("even"), Start: at(records - 4)})

	before := read.Load()
	page := must(b.ListGroups(b.ctx, new(arusv1.ListGroupsRequest)))(t)
	// Filtering every backlog would read 80 MiB. The limit leaves room for the broker's own look at each group's first record.
	if got := read.Load() - before; got > 32<<20 {
		t.Errorf("the list read %d MiB", got>>20)
	}
	equal(t, "groups", len(page.GetGroups()), groups+1)
	for _, g := range page.GetGroups() {
		name, got := g.GetGroup().GetName(), g.GetLag()
		switch {
		case !strings.HasPrefix(name, "far"):
			equal(t, "the shortest lag, and whether it is a bound", []any{got, g.GetLagAtMost()}, []any{2, false})
		case got < records/2, got > records/2 && !g.GetLagAtMost():
			t.Errorf("the lag of %s is %d, and at most is %t", name, got, g.GetLagAtMost())
		}
	}
	described := b.group("far39").GetSummary()
	equal(t, "the described lag, and whether it is a bound", []any{described.GetLag(), described.GetLagAtMost()}, []any{records / 2, false})
}
