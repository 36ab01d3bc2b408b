package cluster

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/arusmq/arus/replication/peerpb"
)

func TestAnExpirerAsksOnlyAboutTheLatestListInBoundedCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		e := newExpirer(nil, slog.New(slog.DiscardHandler))
		e.approve = func(_ context.Context, expired []*peerpb.Expired) ([]int64, error) {
			sizes = append(sizes, len(expired))
			return nil, nil
		}
		e.offer(make([]*peerpb.Expired, 3))
		e.offer(make([]*peerpb.Expired, expiredPerCall+1))
		go e.expire(t.Context())
		synctest.Wait()
		e.offer(nil)
		synctest.Wait()
		if !slices.Equal(sizes, []int{expiredPerCall, 1}) {
			t.Fatalf("the calls had %v partitions", sizes)
		}
	})
}

func TestAnExpirerWarnsOnlyAfterApprovalHasKeptFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		e := newExpirer(nil, slog.New(slog.NewTextHandler(&log, nil)))
		e.approve = func(context.Context, []*peerpb.Expired) ([]int64, error) { return nil, errors.New("no coordinator") }
		go e.expire(t.Context())
		for i, warnings := range []int{0, 0, 1, 1, 2} {
			e.offer(make([]*peerpb.Expired, 1))
			synctest.Wait()
			if got := strings.Count(log.String(), "no coordinator"); got != warnings {
				t.Fatalf("after failure %d, there are %d warnings, want %d", i+1, got, warnings)
			}
			time.Sleep(expiryWarningInterval * 2 / 3)
		}
	})
}
