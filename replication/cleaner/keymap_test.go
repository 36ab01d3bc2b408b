package cleaner

import (
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// The sizes reach past a full queue, a full table and the end of the bitmap.
func TestAKeyMapAgreesWithAPlainMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		room := rapid.IntRange(1, 3*maxQueued).Draw(t, "room")
		keyOf := rapid.SliceOfN(rapid.IntRange(0, room+room/4), 4*maxQueued, 10*maxQueued).Draw(t, "keys")
		first, step := rapid.IntRange(0, 50).Draw(t, "first"), rapid.Int64Range(1, 5).Draw(t, "step")
		key := func(i int) []byte { return strconv.AppendInt(nil, int64(keyOf[i]), 10) }
		keys, latest := NewKeyMap(1<<40, int64(room)*keyBytes), map[int]int{}
		for i := first; i < len(keyOf); i++ {
			_, known := latest[keyOf[i]]
			fits := known || len(latest) < room
			if keys.Put(key(i), int64(i)*step) != fits {
				t.Fatalf("Put of record %d did not report %v", i, fits)
			}
			if fits {
				latest[keyOf[i]] = i
			}
		}
		for i := range keyOf {
			if want := latest[keyOf[i]] > i; keys.Replaced(key(i), int64(i)*step) != want {
				t.Fatalf("Replaced of record %d did not report %v", i, want)
			}
		}
		for _, i := range latest {
			if got := keys.Latest(key(i)); got != int64(i)*step {
				t.Fatalf("the latest offset of record %d's key is %d", i, got)
			}
		}
	})
}
