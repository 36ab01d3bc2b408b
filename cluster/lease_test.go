package cluster

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestACallGoesOnAfterARenewalThatBeganLater(t *testing.T) {
	// Each of these happens during every renewal, and leaves the lease invalid.
	for name, meanwhile := range map[string]func(*catalogLease){
		"the controller is slow": func(*catalogLease) { time.Sleep(LeaseTime + time.Second) },
		"the catalog keeps changing": func(l *catalogLease) {
			time.Sleep(10 * time.Millisecond)
			l.revoke()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Minute) // The last renewal may outlive the call.
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				lease := newCatalogLease()
				err := lease.await(ctx, func() error {
					began := time.Now()
					meanwhile(lease)
					lease.renew(began)
					return nil
				})
				if err != nil {
					t.Fatalf("every renewal succeeded, but the call ended with: %v", err)
				}
			})
		})
	}
}

func TestACallDoesNotTrustARevokedRenewalThatBeganEarlier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newCatalogLease()
		began := time.Now()
		time.Sleep(time.Millisecond)
		lease.revoke()

		cutOff := errors.New("cut off")
		renewals := 0
		err := lease.await(t.Context(), func() error {
			renewals++
			if renewals > 1 {
				return cutOff
			}
			lease.renew(began)
			return nil
		})
		if !errors.Is(err, cutOff) {
			t.Fatalf("got %v, want the error of the second renewal", err)
		}
	})
}
