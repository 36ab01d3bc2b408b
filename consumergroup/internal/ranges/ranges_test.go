package ranges

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSetsAgreeWithSlices(t *testing.T) {
	offsets := rapid.SliceOfDistinct(rapid.Int64Range(0, 30), rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		a, b := offsets.Draw(t, "a"), offsets.Draw(t, "b")
		var appended Set
		for _, offset := range slices.Sorted(slices.Values(a)) {
			appended = appended.Append(offset, offset+1)
		}
		got := appended.Without(Of(b...))
		if fmt.Sprint(appended) != fmt.Sprint(Of(a...)) {
			t.Fatalf("appended %v, want %v", appended, Of(a...))
		}
		rest := slices.DeleteFunc(a, func(offset int64) bool { return slices.Contains(b, offset) })
		if fmt.Sprint(got) != fmt.Sprint(Of(rest...)) || got.Count() != int64(len(rest)) {
			t.Fatalf("got %v, want %v", got, rest)
		}
	})
}
