package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/arusmq/arus/bench/broker"
)

// A javaDriver is a JVM that runs the load through a Java client. It stays up for a whole contest, so that it warms up.
type javaDriver struct {
	cmd     *exec.Cmd
	orders  io.WriteCloser
	answers io.Reader
}

// fromJava is inAndOut through a Java client.
func fromJava(client string) trial {
	return func(_ context.Context, h *heat) (_ figures, err error) {
		d := h.drivers[client]
		if d == nil {
			if d, err = startJava(client, h.Servers()[0].Addr); err != nil {
				return nil, err
			}
			h.drivers[client] = d
		}
		defer h.profile("java")()
		if _, err := fmt.Fprintln(d.orders, h.topic.Name, h.plan.Size, h.plan.Duration.Milliseconds()); err != nil {
			return nil, err
		}
		var in, out float64
		_, err = fmt.Fscanln(d.answers, &in, &out)
		return figures{produced: in, consumed: out}, err
	}
}

// startJava starts the JVM for a client. The heap has a fixed size, because a growing heap would spend the runs on page
// faults.
func startJava(client, server string) (d *javaDriver, err error) {
	d = &javaDriver{cmd: broker.Java("-Xms1G", "-Xmx1G", "-XX:+AlwaysPreTouch", "io.arusmq.bench.Driver", client, server)}
	d.cmd.Stderr = os.Stderr
	if d.orders, err = d.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if d.answers, err = d.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	return d, d.cmd.Start()
}

func (d *javaDriver) close() {
	_ = d.cmd.Process.Kill() // The JVM has already reported all its results.
	_ = d.cmd.Wait()
}
