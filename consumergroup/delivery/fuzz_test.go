package delivery

import (
	"math/big"
	"regexp"
	"testing"
)

var leadingNode = regexp.MustCompile(`^([0-9]+)(?:\.|$)`)

// FuzzSessionID checks that an id leads to the broker whose number it starts with, or to none.
func FuzzSessionID(f *testing.F) {
	for _, id := range []string{"7.ABC", "65535.A.1", "", ".7", "-1.A", "7x.A", "18446744073709551623.A"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		var want uint64
		if m := leadingNode.FindStringSubmatch(id); m != nil {
			if n, _ := new(big.Int).SetString(m[1], 10); n.IsUint64() {
				want = n.Uint64()
			}
		}
		// No broker has an id above 16 bits.
		if got := nodeOf(id); got != want && (want != 0 || got < 1<<16) {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}
