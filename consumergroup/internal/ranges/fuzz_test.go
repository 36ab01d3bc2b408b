package ranges

import (
	"fmt"
	"slices"
	"testing"
)

// FuzzWithout compares sets with lists of their offsets, anywhere in a log.
func FuzzWithout(f *testing.F) {
	f.Add(uint32(0), []byte{9, 1, 2, 2, 3, 5, 6, 8}, []byte{0, 2, 4, 5, 6, 7, 8})
	f.Fuzz(func(t *testing.T, base uint32, a, b []byte) {
		offsets := func(steps []byte) (list []int64) {
			for _, step := range steps {
				list = append(list, int64(base)<<30+int64(step))
			}
			return list
		}
		var want Set
		rest := slices.DeleteFunc(offsets(a), func(offset int64) bool { return slices.Contains(offsets(b), offset) })
		rest = slices.Compact(slices.Sorted(slices.Values(rest)))
		for _, offset := range rest {
			want = want.Append(offset, offset+1)
		}
		if got := Of(offsets(a)...).Without(Of(offsets(b)...)); fmt.Sprint(got) != fmt.Sprint(want) || got.Count() != int64(len(rest)) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
