package chaos

import (
	"errors"
	"os"
	"os/exec"
	"time"
)

// A life is a broker or an actor from one start to its end.
type life struct {
	ended chan struct{}
	err   error // why it ended; nil if in good order
	// halt and drain begin to end it, as kill -9 and SIGTERM do.
	halt, drain func()
	process     *os.Process // nil if it is simulated
}

func failedStart(err error) *life {
	l := &life{ended: make(chan struct{}), err: err, halt: func() {}, drain: func() {}}
	close(l.ended)
	return l
}

// spawn starts a process, which takes no settings from the environment.
func spawn(cmd *exec.Cmd, log *os.File) *life {
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"))
	if err := cmd.Start(); err != nil {
		return failedStart(err)
	}
	l := &life{ended: make(chan struct{}), process: cmd.Process}
	l.halt = func() { l.signal(os.Kill) }
	go func() {
		l.err = cmd.Wait()
		close(l.ended)
	}()
	return l
}

func (l *life) signal(s os.Signal) {
	if l.process != nil {
		_ = l.process.Signal(s) // It may have ended.
	}
}

func (l *life) over() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

func (l *life) kill() {
	l.halt()
	select {
	case <-l.ended:
	case <-time.After(patience):
		panic("a simulated broker does not shut down") // Only the end of this process can end it.
	}
}

// stop asks for an end in good order, and returns why there was none.
func (l *life) stop() error {
	l.drain()
	select {
	case <-l.ended:
		return l.err
	case <-time.After(patience):
		l.kill()
		return errors.New("it did not stop")
	}
}

// panicked reports whether a process that has ended did so with Go's status for a panic.
func (l *life) panicked() bool {
	exit, ok := errors.AsType[*exec.ExitError](l.err)
	return ok && exit.ExitCode() == 2
}
