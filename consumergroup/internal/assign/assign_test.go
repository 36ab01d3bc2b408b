package assign

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func unowned(n int) []int { return slices.Repeat([]int{Nobody}, n) }

func everyone(n int) (members []int) {
	for i := range n {
		members = append(members, i)
	}
	return members
}

func TestSinglePartitionTopicsAreSpread(t *testing.T) {
	var topics []Topic
	for range 4 {
		topics = append(topics, Topic{Subscribers: everyone(2), Owners: []int{0}})
	}
	Balance(topics, 2)
	if got := fmt.Sprint(topics[0].Owners, topics[1].Owners, topics[2].Owners, topics[3].Owners); got != "[1] [1] [0] [0]" {
		t.Fatal(got)
	}
}

func TestAJoinMovesOnlyTheNewcomersShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := rapid.IntRange(1, 8).Draw(t, "members"), rapid.IntRange(1, 40).Draw(t, "partitions")
		topics := []Topic{{Subscribers: everyone(members), Owners: unowned(partitions)}}
		Balance(topics, members)
		before := slices.Clone(topics[0].Owners)
		topics[0].Subscribers = everyone(members + 1)
		Balance(topics, members+1)
		moved := 0
		for p, owner := range topics[0].Owners {
			if owner != before[p] {
				moved++
				if owner != members {
					t.Fatalf("partition %d went from %d to %d", p, before[p], owner)
				}
			}
		}
		if want := partitions / (members + 1); moved != want {
			t.Fatalf("%d moved, want %d", moved, want)
		}
	})
}

func TestAnyStartEndsEvenAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := rapid.IntRange(1, 5).Draw(t, "members")
		topics := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Topic {
			return Topic{
				Subscribers: rapid.SliceOfDistinct(rapid.IntRange(0, members-1), rapid.ID).Draw(t, "takers"),
				Owners:      rapid.SliceOfN(rapid.IntRange(Nobody, members-1), 1, 12).Draw(t, "owners"),
			}
		}), 1, 4).Draw(t, "topics")
		Balance(topics, members)
		for _, topic := range topics {
			counts := make([]int, len(topic.Subscribers))
			for _, owner := range topic.Owners {
				if at := slices.Index(topic.Subscribers, owner); at >= 0 {
					counts[at]++
				} else if owner != Nobody || len(counts) > 0 {
					t.Fatalf("%v: owner %d does not take the topic", topic, owner)
				}
			}
			if len(counts) > 0 && slices.Max(counts)-slices.Min(counts) > 1 {
				t.Fatalf("%v is uneven", topic)
			}
		}
		settled := fmt.Sprint(topics)
		Balance(topics, members)
		if fmt.Sprint(topics) != settled {
			t.Fatalf("%s became %v", settled, topics)
		}
	})
}
