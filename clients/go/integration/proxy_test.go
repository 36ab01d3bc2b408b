package integration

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
	refusing atomic.Bool  // new connections are closed at once
	frozen   atomic.Bool  // every connection stays open, and nothing passes
	dialled  atomic.Int64 // counts the connections that it has had
	open     atomic.Int64 // those that it still has
	carried  atomic.Int64 // bytes, to the broker
	returned atomic.Int64 // bytes, from the broker
	quota    atomic.Int64 // if not 0, what the broker says is lost once returned is over this

	mu     sync.Mutex
	target string
	pipes  []*pipe
}

type pipe struct {
	client, broker net.Conn
	muted          atomic.Bool
}

// A valve passes bytes on when it is told to, and loses the others.
type valve struct {
	to     io.Writer
	passes func(n int) bool
}

func (v valve) Write(b []byte) (int, error) {
	if !v.passes(len(b)) {
		return len(b), nil
	}
	return v.to.Write(b)
}

func (p *pipe) close() {
	_ = p.client.Close()
	_ = p.broker.Close()
}

func startProxy(t testing.TB, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	p := &proxy{listener: listener, target: target}
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if pipe := p.connect(client); pipe != nil {
				copying.Go(func() { p.carry(pipe) })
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

// carry copies both ways until either end closes.
func (p *proxy) carry(pipe *pipe) {
	p.open.Add(1)
	defer p.open.Add(-1)
	var back sync.WaitGroup
	defer back.Wait()
	back.Go(func() {
		defer pipe.close()
		_, _ = io.Copy(valve{pipe.client, func(n int) bool {
			p.returned.Add(int64(n))
			return !pipe.muted.Load() && !p.frozen.Load() && !p.overQuota()
		}}, pipe.broker)
	})
	defer pipe.close()
	_, _ = io.Copy(valve{pipe.broker, func(n int) bool {
		p.carried.Add(int64(n))
		return !p.frozen.Load()
	}}, pipe.client)
}

func (p *proxy) overQuota() bool {
	quota := p.quota.Load()
	return quota != 0 && p.returned.Load() > quota
}

// setTarget sends new connections to another broker.
func (p *proxy) setTarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

func (p *proxy) connect(client net.Conn) *pipe {
	p.dialled.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refusing.Load() && p.target != "" {
		if broker, err := net.Dial("tcp", p.target); err == nil {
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
