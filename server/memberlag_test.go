package server_test

import "testing"

func (b *broker) memberLags(group string) map[string]int64 {
	b.t.Helper()
	lags := map[string]int64{}
	for _, m := range b.group(group).GetMembers() {
		if m.Lag != nil {
			lags[m.GetId()] = m.GetLag()
		}
	}
	return lags
}

func TestAStreamMembersLagIsThatOfItsPartitions(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("two", 2)
	b.topic("one", 1)
	b.put("two", 0, "a", "b")
	b.put("two", 1, "c")
	b.put("one", 0, "d")
	b.join(member("g", "first", "two")).take(3)
	other := b.join(member("g", "second", "one"))
	delivery := other.delivery()
	equal(t, "lags", b.memberLags("g"), map[string]int64{"first": 3, "second": 1})

	other.must(commit(delivery.GetEpoch(), 1))
	equal(t, "lags after a commit", b.memberLags("g"), map[string]int64{"first": 3, "second": 0})
}

func TestAQueueMembersLagIsWhatItHolds(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "b1", "c1")
	b.join(worker("m", 2)).receive(2)
	equal(t, "lags", b.memberLags("q"), map[string]int64{"m": 2})
}
