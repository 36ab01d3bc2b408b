package cluster

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"

	"go.uber.org/goleak"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/replication/kvstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A testStore is a key-value store whose keys all hold the same number.
type testStore struct {
	t     *testing.T
	node  *Node
	terms chan kvstore.Term
	term  kvstore.Term
}

func (*testStore) Applied([]*stored.Change) error { return nil }
func (*testStore) Restored() error                { return nil }
func (b *testStore) Lead(term kvstore.Term) error { b.terms <- term; return nil }
func (*testStore) Follow()                        {}

func openTestStore(t *testing.T, disk *simdisk.Disk) *testStore {
	node, err := Open(Options{Dir: "data", FS: disk, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	if err != nil {
		t.Fatal(err)
	}
	b := &testStore{t: t, node: node, terms: make(chan kvstore.Term, 1)}
	node.AddKVStore(kvstore.Spec{Log: "@test/0", Prefix: "test", Owners: []kvstore.Owner{b}})
	if err := node.Start(nil, nil); err != nil {
		t.Fatal(err)
	}
	b.term = <-b.terms
	<-node.Ready()
	return b
}

func (b *testStore) close() {
	if err := b.node.Close(); err != nil {
		b.t.Error(err)
	}
}

// write sets every key, in changes too large for one entry.
func (b *testStore) write(n byte) {
	var changes []*stored.Change
	for i, size := range []int{1 << 20, 1} {
		changes = append(changes, &stored.Change{Key: stored.Key("test", fmt.Sprint(i)), Value: bytes.Repeat([]byte{n}, size)})
	}
	done := make(chan error, 1)
	err := b.term.Commit(changes, func(err error) { done <- err })
	if err == nil {
		err = <-done
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *testStore) read() byte {
	var numbers []byte
	err := stored.Scan(b.node.State(), stored.Key("test"), func(_ []string, value []byte) error {
		numbers = append(numbers, value[0])
		return nil
	})
	if err != nil || len(numbers) != 2 || bytes.Count(numbers, numbers[:1]) != 2 {
		b.t.Fatalf("the keys hold %v: %v", numbers, err)
	}
	return numbers[0]
}

func TestALargeCommitIsAllOrNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		disk := simdisk.New(seed)
		b := openTestStore(t, disk)
		b.write(1)
		after := make(chan *simdisk.Disk, 1)
		disk.CutPowerAfter(2+int(seed), func(d *simdisk.Disk) { after <- d })
		b.write(2)
		b.close()

		b = openTestStore(t, <-after)
		t.Logf("seed %d: the keys hold %d", seed, b.read())
		b.write(3)
		if got := b.read(); got != 3 {
			t.Fatalf("the keys hold %d after the next commit", got)
		}
		b.close()
	}
}

func TestAKeyValueStoresLogIsCompactedAndItsStateIsNot(t *testing.T) {
	t.Parallel()
	disk := simdisk.New(1)
	b := openTestStore(t, disk)
	const commits = 26 // of 1 MiB
	for n := range byte(commits) {
		b.write(n + 1)
	}
	after := disk.CutPower()
	b.close()
	if _, err := after.Stat("data/@test-0/00000000000000000000.log"); err == nil {
		t.Error("the first segment is still there")
	}
	b = openTestStore(t, after)
	defer b.close()
	if got := b.read(); got != commits {
		t.Fatalf("the keys hold %d", got)
	}
}
