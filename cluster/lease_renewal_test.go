package cluster

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestALeaseNeedsNobodyToEndItAndARenewalCountsFromItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newCatalogLease()
		want := func(valid bool, when string) {
			t.Helper()
			if l.valid() != valid {
				t.Fatalf("%s, valid is %v", when, !valid)
			}
		}
		want(false, "at first")
		l.renew(time.Now())
		want(true, "after a renewal")

		asked := time.Now()
		time.Sleep(LeaseTime) // As if the broker were frozen while it waited for the controller.
		want(false, "after a freeze")
		l.renew(asked)
		want(false, "after an answer from before the freeze")

		asked = time.Now()
		time.Sleep(time.Millisecond)
		l.revoke()
		l.renew(asked)
		want(false, "after an answer from before a change")
		time.Sleep(time.Millisecond)
		l.renew(time.Now())
		want(true, "after a later answer")
	})
}
