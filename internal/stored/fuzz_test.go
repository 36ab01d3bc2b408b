package stored

import (
	"maps"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func FuzzLog(f *testing.F) {
	f.Add("@groups", int32(0))
	f.Add("id", int32(1<<31-1))
	f.Fuzz(func(t *testing.T, topicID string, partition int32) {
		topicID = strings.ReplaceAll(topicID, "/", "")
		if id, n := SplitLog(Log(topicID, partition)); id != topicID || n != partition {
			t.Fatalf("got %q and %d", id, n)
		}
	})
}

// FuzzKeys checks that Dump and Clear take just the keys under a prefix, however like it their neighbours are.
func FuzzKeys(f *testing.F) {
	f.Add("group/g", "group/g group/g/ group/g/a//b group/g/\xff group/g.x/a group/g0 group/g0/a group/G/a")
	f.Add("%s\xff", "%s\xff/a %s/a")
	f.Fuzz(func(t *testing.T, prefix, keys string) {
		must := func(changes []*Change, err error) []*Change {
			if err != nil {
				t.Fatal(err)
			}
			return changes
		}
		db, want, got := emptyDB(t), map[string]string{}, map[string]string{}
		for key := range strings.SplitSeq(keys, " ") {
			must(nil, Write(db, pebble.NoSync, &Change{Key: []byte(key), Value: []byte("of " + key)}))
			if strings.HasPrefix(key, prefix+"/") {
				want[key] = "of " + key
			}
		}
		for _, c := range must(Dump(db, []byte(prefix))) {
			got[string(c.GetKey())] = string(c.GetValue())
		}
		must(nil, Replace(db, pebble.NoSync, []byte(prefix)))
		if left := must(Dump(db, []byte(prefix))); !maps.Equal(got, want) || len(left) > 0 {
			t.Fatalf("got %q, want %q; %d are left", got, want, len(left))
		}
		for key := range strings.SplitSeq(keys, " ") {
			if _, removed := want[key]; removed {
				continue
			}
			_, closer, err := db.Get([]byte(key))
			if err != nil {
				t.Fatalf("the key %q is not under the prefix, and reading it gives: %v", key, err)
			}
			_ = closer.Close()
		}
	})
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func emptyDB(t *testing.T) *pebble.DB {
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), Logger: quietPebble{pebble.DefaultLogger}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}
