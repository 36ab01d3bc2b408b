package shell

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pollMillis is how often a wait for a pipe's reader looks at its context.
const pollMillis = 100

// WatchPipe returns a function that waits until all that was written to f has been read. That fails
// with EPIPE if the reader goes away first. If f is no pipe, the function returns at once.
func WatchPipe(f *os.File) (awaitRead func(context.Context) error) {
	fd := int(f.Fd())
	_, err := unix.FcntlInt(f.Fd(), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return func(context.Context) error { return nil }
	}
	return func(ctx context.Context) error { return awaitEmpty(ctx, fd) }
}

func awaitEmpty(ctx context.Context, fd int) error {
	// A pipe of one page is writable only when it is empty, so poll can wait for that.
	// Shrinking fails while the pipe holds more than a page, and the loop then sleeps instead.
	_, shrinkErr := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, os.Getpagesize())
	for {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, err := unix.Poll(fds, pollMillis)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		unread, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		switch {
		case err != nil:
			return os.NewSyscallError("ioctl", err)
		case unread == 0:
			return nil
		case fds[0].Revents&unix.POLLERR != 0:
			return unix.EPIPE
		case ctx.Err() != nil:
			return ctx.Err()
		case shrinkErr != nil:
			time.Sleep(time.Millisecond)
		}
	}
}
