package partitioner

import (
	"encoding/json"
	"os"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestVectors(t *testing.T) {
	type vector struct {
		Key         string
		Hash        *int32
		PartitionOf map[int32]int32 `json:"partition_of"`
	}
	var file struct {
		Murmur2 []vector
		Java    []vector `json:"java-hashcode"`
	}
	data, err := os.ReadFile("testdata/partitioners.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &file); err != nil {
		t.Fatal(err)
	}
	check := func(p arusv1.Partitioner, hash func([]byte) int32, vectors []vector) {
		if len(vectors) == 0 {
			t.Fatalf("no vectors for %v", p)
		}
		for _, v := range vectors {
			if got := hash([]byte(v.Key)); v.Hash != nil && got != *v.Hash {
				t.Errorf("%v: %q hashes to %d, want %d", p, v.Key, got, *v.Hash)
			}
			for count, want := range v.PartitionOf {
				if got := Partition(p, []byte(v.Key), count); got != want {
					t.Errorf("%v: %q goes to %d of %d, want %d", p, v.Key, got, count, want)
				}
			}
		}
	}
	check(arusv1.Partitioner_PARTITIONER_MURMUR2, murmur2, file.Murmur2)
	check(arusv1.Partitioner_PARTITIONER_JAVA_HASHCODE, javaHashCode, file.Java)
}
