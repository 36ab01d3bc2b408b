package cluster

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// Opening Pebble replaces its manifest, which is when a power cut can part that from its marker.
func TestStateSurvivesAPowerCutWhileItOpens(t *testing.T) {
	with := func(disk *simdisk.Disk, use func(*pebble.DB) error) {
		db, err := openState(Options{Dir: "data", FS: disk, Logger: slog.New(slog.DiscardHandler)})
		if err == nil {
			defer db.Close()
			err = use(db)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(db *pebble.DB) error { return db.Set([]byte("key"), nil, pebble.Sync) }
	for seed := range uint64(300) {
		disk, after := simdisk.New(seed), make(chan *simdisk.Disk, 1)
		with(disk, write)
		disk.CutPowerAfter(1+int(seed%30), func(d *simdisk.Disk) { after <- d })
		for len(after) == 0 {
			with(disk, write)
		}
		with(<-after, func(db *pebble.DB) error {
			_, closer, err := db.Get([]byte("key"))
			if err != nil {
				return err
			}
			return closer.Close()
		})
	}
}
