package boots

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/stored"
)

func newFolder(t *testing.T) *pebble.DB {
	t.Helper()
	db, err := pebble.Open("state", &pebble.Options{FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func start(t *testing.T, folder *pebble.DB, token string) *Registry {
	t.Helper()
	r, err := Begin(folder, token, func() bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func expectCheck(t *testing.T, witness *Registry, chain *stored.BootChain, want error) {
	t.Helper()
	if err := witness.Check(2, chain); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestAHealthyFolderIsAcceptedHoweverManyStartsAPeerMissed(t *testing.T) {
	witness := start(t, newFolder(t), "witness")
	folder := newFolder(t)
	for _, missed := range []int{0, 1, maxBoots - 2, maxBoots - 1, maxBoots} {
		for range missed {
			start(t, folder, "folder")
		}
		expectCheck(t, witness, start(t, folder, "folder").Own(), nil)
	}
	expectCheck(t, witness, start(t, newFolder(t), "an empty folder").Own(), nil)
}

func TestADelayedChainDoesNotCountAgainstTheNext(t *testing.T) {
	witness := start(t, newFolder(t), "witness")
	broker := start(t, newFolder(t), "folder")
	delayed := broker.Own()
	if err := broker.Advance(); err != nil {
		t.Fatal(err)
	}
	expectCheck(t, witness, broker.Own(), nil)
	expectCheck(t, witness, delayed, ErrOldCopy)
	expectCheck(t, witness, broker.Own(), nil)
}
