package stored

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
)

func TestReplaceDeletesAllUnderItsPrefixAndNothingElse(t *testing.T) {
	for _, count := range []int{1, fewKeys, fewKeys + 1} {
		db := emptyDB(t)
		changes := []*Change{Put(Key("all", "a.", "before"), new(Range)), Put(Key("all", "a0", "after"), new(Range))}
		for i := range count {
			changes = append(changes, Put(Key("all", "a", fmt.Sprint(i)), new(Range)))
		}
		if err := Write(db, pebble.NoSync, changes...); err != nil {
			t.Fatal(err)
		}
		if err := Replace(db, pebble.NoSync, Key("all", "a"), Put(Key("all", "a", "0"), new(Range))); err != nil {
			t.Fatal(err)
		}
		var left []string
		err := Scan(db, Key("all"), func(parts []string, _ []byte) error {
			left = append(left, string(Key(parts...)))
			return nil
		})
		if got := fmt.Sprint(left); err != nil || got != "[a./before a/0 a0/after]" {
			t.Errorf("of %d keys, got %s and the error %v", count, got, err)
		}
	}
}
