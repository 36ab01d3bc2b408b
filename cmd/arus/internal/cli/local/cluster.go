package local

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// StopWithStdinFlag makes serve drain when its stdin ends. Each child's stdin is a pipe from this process, which the
// system closes however this process ends. So no child outlives it, and stopping needs no signal, which Windows lacks.
const StopWithStdinFlag = "stop-with-stdin"

// stopTimeout leaves time for a drain and for transfers of leadership. A broker that takes longer is stuck.
const stopTimeout = 30 * time.Second

// maxLogLine is the length at which a line of a broker's log is broken.
const maxLogLine = 64 << 10

// A Cluster is the brokers that were started.
type Cluster struct {
	brokers []*Broker
	stdins  []io.Closer
	exits   chan *Broker
	running sync.WaitGroup
}

// Start starts the brokers. If one fails to start, it stops the others. Each line of their logs is passed to log in one
// write, prefixed with the broker's id.
func Start(brokers []*Broker, log io.Writer) (*Cluster, error) {
	if err := checkPorts(brokers); err != nil {
		return nil, err
	}
	c := &Cluster{exits: make(chan *Broker, len(brokers))}
	for _, b := range brokers {
		if err := c.start(b, log); err != nil {
			return nil, errors.Join(fmt.Errorf("starting broker %d: %w", b.ID, err), c.Stop(context.Background()))
		}
	}
	return c, nil
}

// checkPorts finds a taken port before any broker has made a folder.
func checkPorts(brokers []*Broker) error {
	for _, b := range brokers {
		for _, address := range []string{b.Address, b.PeerAddress} {
			socket, err := net.Listen("tcp", address)
			if err != nil {
				return fmt.Errorf("broker %d cannot listen on %s (%w); stop what is using it, or pass a --port with %d free ports from there up",
					b.ID, address, errors.Unwrap(err), 2*len(brokers))
			}
			if err := socket.Close(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) start(b *Broker, log io.Writer) error {
	b.cmd = exec.Command(b.Args[0], slices.Concat(b.Args[1:], []string{"--" + StopWithStdinFlag})...)
	// These variables are cleared because they describe a single broker, or would make what this command prints wrong.
	// An empty variable counts as unset.
	b.cmd.Env = append(os.Environ(), "ARUS_CONFIG=", "ARUS_ADVERTISE=", "ARUS_PEER_LISTEN=", "ARUS_OUTPUT=",
		"ARUS_TLS_CERT=", "ARUS_TLS_KEY=", "ARUS_TLS_CLIENT_CA=", "ARUS_AUTH_FILE=", "ARUS_CONSOLE=")
	stdin, err := b.cmd.StdinPipe()
	if err != nil {
		return err
	}
	stderr, err := b.cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := b.cmd.Start(); err != nil {
		return err
	}
	c.brokers, c.stdins = append(c.brokers, b), append(c.stdins, stdin)
	c.running.Go(func() {
		for lines := bufio.NewReaderSize(stderr, maxLogLine); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				break
			}
			fmt.Fprintf(log, "[node %d] %s\n", b.ID, line)
		}
		_ = b.cmd.Wait() // Outcome tells how it ended.
		c.exits <- b
	})
	return nil
}

// PID is the process id of a broker that was started.
func (b *Broker) PID() int { return b.cmd.Process.Pid }

// Outcome says how a broker that has exited did so.
func (b *Broker) Outcome() string { return b.cmd.ProcessState.String() }

// Exits gives each broker once it has exited.
func (c *Cluster) Exits() <-chan *Broker { return c.exits }

// Stop drains the brokers that still run, and returns once all have exited. It
// kills them if ctx ends first. Its error names those that failed to stop.
func (c *Cluster) Stop(ctx context.Context) error {
	for _, stdin := range c.stdins {
		_ = stdin.Close() // It is closed already if the broker has exited.
	}
	deadline, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	defer context.AfterFunc(deadline, func() {
		for _, b := range c.brokers {
			_ = b.cmd.Process.Kill() // It may have exited.
		}
	})()
	c.running.Wait()
	close(c.exits)

	var failures []string
	for b := range c.exits {
		if !b.cmd.ProcessState.Success() && ctx.Err() == nil {
			failures = append(failures, fmt.Sprintf("broker %d did not stop in good order (%s)", b.ID, b.Outcome()))
		}
	}
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}
