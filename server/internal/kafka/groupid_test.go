package kafka

import (
	"testing"

	"github.com/arusmq/arus/internal/names"
)

func FuzzGroupIDsHaveNamesOfTheirOwn(f *testing.F) {
	for _, id := range []string{"billing", "a_x23", "a#0", "a_x230.kafka-id", "_#_x", "é/ \xff"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		name := groupName(id)
		if groupID(name) != id {
			t.Fatalf("%q has the name %q, which stands for %q", id, name, groupID(name))
		}
		if err := names.CheckGroup(name); err != nil && len(id) > 2 && len(id) < 50 {
			t.Fatal(err)
		}
	})
}
