package arus_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A proxy stands between a client and a broker on loopback, and breaks their connections.
type proxy struct {
	listener net.Listener
	refusing atomic.Bool // new connections are closed at once

	mu    sync.Mutex
	pipes []*pipe
}

type pipe struct {
	client, broker net.Conn
	muted          atomic.Bool
}

// Write passes the broker's bytes on, unless the pipe is muted.
func (p *pipe) Write(b []byte) (int, error) {
	if p.muted.Load() {
		return len(b), nil
	}
	return p.client.Write(b)
}

func (p *pipe) close() {
	_ = p.client.Close()
	_ = p.broker.Close()
}

func startProxy(t testing.TB, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	p := &proxy{listener: listener}
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if pipe := p.connect(client, target); pipe != nil {
				copying.Go(func() { _, _ = io.Copy(pipe.broker, client); pipe.close() })
				copying.Go(func() { _, _ = io.Copy(pipe, pipe.broker); pipe.close() })
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.cut()
		copying.Wait()
	})
	return p
}

func (p *proxy) connect(client net.Conn, target string) *pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refusing.Load() {
		if broker, err := net.Dial("tcp", target); err == nil {
			p.pipes = append(p.pipes, &pipe{client: client, broker: broker})
			return p.pipes[len(p.pipes)-1]
		}
	}
	_ = client.Close()
	return nil
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

// mute loses whatever the broker says from now on, on the connections that are open.
func (p *proxy) mute() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pipe := range p.pipes {
		pipe.muted.Store(true)
	}
}

// cut closes the connections that are open.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pipe := range p.pipes {
		pipe.close()
	}
	p.pipes = nil
}
