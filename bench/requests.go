package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/bench/broker"
)

// lastReplyWait is how long after the run's end a reply may take.
const lastReplyWait = time.Minute

// requestAndReply has callers share one connection. Each makes a request, checks that the reply is its own, and makes the next.
func requestAndReply(callers int) trial {
	return func(ctx context.Context, h *heat) (figures, error) {
		requester := h.Broker.(broker.Requester)
		stop, err := requester.Echo(ctx, h.topic)
		if err != nil {
			return nil, err
		}
		caller, err := requester.Caller(ctx, h.topic)
		if err != nil {
			return nil, errors.Join(err, stop())
		}
		calling, cancel := context.WithTimeout(ctx, h.plan.Duration+lastReplyWait)
		defer cancel()

		timesOf, failures := make([][]time.Duration, callers), make([]error, callers)
		var running sync.WaitGroup
		endProfile := h.profile("in")
		began := time.Now()
		for i := range callers {
			running.Go(func() {
				timesOf[i], failures[i] = callUntil(calling, caller, began.Add(h.plan.Duration), i, h.plan.Size)
			})
		}
		running.Wait()
		took := time.Since(began)
		endProfile()
		if err := errors.Join(errors.Join(failures...), caller.Close(), stop()); err != nil {
			return nil, err
		}
		times := slices.Sorted(slices.Values(slices.Concat(timesOf...)))
		at := func(percentile int) float64 { return times[len(times)*percentile/100].Seconds() * 1000 }
		return figures{replied: float64(len(times)) / took.Seconds(), p50: at(50), p99: at(99)}, nil
	}
}

// callUntil makes one request after another, at least one, and returns how long each took. Each value is unique to its
// caller's number.
func callUntil(ctx context.Context, caller broker.Caller, end time.Time, number, size int) (times []time.Duration, _ error) {
	value := make([]byte, size)
	binary.BigEndian.PutUint64(value, uint64(number))
	for len(times) == 0 || time.Now().Before(end) {
		binary.BigEndian.PutUint64(value[8:], uint64(len(times)))
		began := time.Now()
		reply, err := caller.Request(ctx, value)
		if err != nil {
			return nil, err
		}
		times = append(times, time.Since(began))
		if !bytes.Equal(reply, value) {
			return nil, fmt.Errorf("caller %d got the reply to another request", number)
		}
	}
	return times, nil
}
