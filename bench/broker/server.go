package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// startTimeout is how long to wait for a server to accept connections, or to create a topic.
const startTimeout = 3 * time.Minute

// A Server is a process, together with its child processes.
type Server struct {
	Addr  string
	Began time.Time

	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Servers are the processes of one Broker.
type Servers []*Server

// launch starts a program that will listen on addr. Its output goes to a file in dir.
func launch(dir, addr string, cmd *exec.Cmd) (*Server, error) {
	log, err := os.Create(filepath.Join(dir, "output.txt"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	s := &Server{Addr: addr, Began: time.Now(), cmd: cmd, log: log.Name(), exited: make(chan struct{})}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // The process's output explains an exit better than this error does.
	}()
	return s, nil
}

// await returns once every server takes connections.
func (all Servers) await(ctx context.Context) error {
	for _, s := range all {
		if err := all.until(ctx, func() error {
			conn, err := net.Dial("tcp", s.Addr)
			if err != nil {
				return err
			}
			return conn.Close()
		}); err != nil {
			return err
		}
	}
	return nil
}

// until repeats try until it succeeds. It gives up if a server exits, ctx ends or startTimeout passes.
func (all Servers) until(ctx context.Context, try func() error) error {
	for began := time.Now(); ; time.Sleep(time.Since(began)/50 + time.Millisecond) {
		err := try()
		if err == nil || ctx.Err() != nil || time.Since(began) > startTimeout {
			return err
		}
		for _, s := range all {
			select {
			case <-s.exited:
				output, _ := os.ReadFile(s.log)
				return fmt.Errorf("%s exited:\n%s", s.cmd.Path, output)
			default:
			}
		}
	}
}

// Kill ends the servers. Their data is of no further use.
func (all Servers) Kill() {
	for _, s := range all {
		_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL) // This fails only if the processes have all exited already.
		<-s.exited
	}
}

// PeakMemory returns the most resident memory that the server has had, in bytes.
func (s *Server) PeakMemory() (uint64, error) {
	process, err := procfs.NewProc(s.cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return status.VmHWM, err
}

func (all Servers) addrs() (addrs []string) {
	for _, s := range all {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// freeAddrs returns n loopback addresses that nothing listens on.
func freeAddrs(n int) (addrs []string, err error) {
	for range n {
		socket, listenErr := net.Listen("tcp", "127.0.0.1:0")
		if listenErr != nil {
			return nil, listenErr
		}
		defer func() { err = errors.Join(err, socket.Close()) }()
		addrs = append(addrs, socket.Addr().String())
	}
	return addrs, nil
}

// launchAll starts a server for each address, each with a folder of its own, and returns once they take connections.
func launchAll(ctx context.Context, dir string, addrs []string, command func(i int, dir string) (*exec.Cmd, error)) (all Servers, err error) {
	defer func() {
		if err != nil {
			all.Kill()
		}
	}()
	for i, addr := range addrs {
		own := filepath.Join(dir, fmt.Sprint(i+1))
		if err := os.MkdirAll(own, 0o755); err != nil {
			return all, err
		}
		cmd, err := command(i, own)
		if err != nil {
			return all, err
		}
		s, err := launch(own, addr, cmd)
		if err != nil {
			return all, err
		}
		all = append(all, s)
	}
	return all, all.await(ctx)
}
