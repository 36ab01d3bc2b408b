package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/broker"
)

// An admin request lists items, such as topics or partitions, that succeed or fail separately.

const (
	// maxAdminItems bounds the items of one request. A request with more closes its connection.
	maxAdminItems = 10_000
	// adminTime is how long a request may go on beginning items. It is below the time that Kafka's clients wait by default.
	adminTime = 25 * time.Second
)

var (
	errRepeatedItem = as(kerr.InvalidRequest, errs.InvalidRequest.New("the request names this more than once"))
	errOutOfTime    = errs.Unavailable.New("the request ran out of time before this was begun; try again")
)

// An itemResult is what became of one item of a request.
type itemResult[Item, Value any] struct {
	item  Item
	value Value
	err   error
}

// serveItems calls serve for each item concurrently, and returns the results in the request's order. Items that have the
// same key are not served, and share one result.
func serveItems[Item, Value any, Key comparable](
	ctx context.Context, c *conn, items []Item, keyOf func(Item) Key, serve func(context.Context, Item) (Value, error),
) ([]itemResult[Item, Value], error) {
	if len(items) > maxAdminItems {
		return nil, errs.LimitExceeded.New("an admin request names at most %d topics, partitions or resources", maxAdminItems)
	}
	var results []itemResult[Item, Value]
	indexOf := map[Key]int{}
	for _, item := range items {
		if i, repeated := indexOf[keyOf(item)]; repeated {
			results[i].err = errRepeatedItem
			continue
		}
		indexOf[keyOf(item)] = len(results)
		results = append(results, itemResult[Item, Value]{item: item})
	}
	deadline := time.Now().Add(adminTime)
	serveOne := func(ctx context.Context, r *itemResult[Item, Value]) {
		switch {
		case r.err != nil: // It is repeated.
		case c.server.Broker.Serving().Err() != nil:
			r.err = broker.ErrDraining
		case time.Now().After(deadline):
			r.err = errOutOfTime
		default:
			r.value, r.err = serve(ctx, r.item)
		}
	}
	return results, cluster.ForEach(ctx, len(results), func(ctx context.Context, i int) error {
		serveOne(ctx, &results[i])
		return nil
	})
}

// reserveFor waits for the memory of a response that is much larger than its request.
func (c *conn) reserveFor(ctx context.Context, items int, costEach int64) error {
	if cost := int64(items) * costEach; cost > unchargedCost && !c.reserve(ctx, nil, cost) {
		return context.Cause(ctx)
	}
	return nil
}

// transientAs returns the codes that give one error for every failure that may pass.
func transientAs(code *kerr.Error) errorCodes {
	return errorCodes{errs.Unavailable: code, errs.Draining: code, errs.Overloaded: code, errs.TokenExpired: code}
}

// controllerCodes returns the codes for the results of a request that changes topics.
//
// If any item has NOT_CONTROLLER, a client sends the whole request again, and would then find that its own new topics
// exist already. So that code is used only if no item can have taken effect. Otherwise the code is REQUEST_TIMED_OUT,
// which leaves the next step to the application.
func controllerCodes[Item, Value any](ctx context.Context, results []itemResult[Item, Value]) errorCodes {
	mayHaveChanged := slices.ContainsFunc(results, func(r itemResult[Item, Value]) bool {
		return r.err == nil || errors.Is(r.err, errs.OutcomeUnknown) || errors.Is(r.err, errs.StorageFailed)
	})
	if mayHaveChanged || ctx.Err() != nil {
		return transientAs(kerr.RequestTimedOut)
	}
	return transientAs(kerr.NotController)
}

// invalidAs gives an InvalidRequest error a more exact code, and returns any other error as it is.
func invalidAs(code *kerr.Error, err error) error {
	if errors.Is(err, errs.InvalidRequest) {
		return as(code, err)
	}
	return err
}

// unknownIfMisnamed reports a name that no topic can have as an unknown topic, as Kafka does in a request that changes
// an existing topic.
func unknownIfMisnamed(name string, err error) error {
	if errors.Is(err, errs.InvalidName) && names.CheckTopic(name) != nil {
		return as(kerr.UnknownTopicOrPartition, err)
	}
	return err
}
