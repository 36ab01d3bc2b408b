//go:build !linux

package shell

import (
	"context"
	"os"
)

// WatchPipe returns a function that returns at once, since only Linux tells a pipe's writer what is unread.
func WatchPipe(*os.File) (awaitRead func(context.Context) error) {
	return func(context.Context) error { return nil }
}
