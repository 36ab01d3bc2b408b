// Package ctxtime has a sleep that ends with its context. It calls no other package of this module.
package ctxtime

import (
	"context"
	"time"
)

// Sleep waits for d, and returns false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
