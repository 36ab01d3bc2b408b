package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/server"
	"github.com/arusmq/arus/tests/chaos/history"
)

const (
	diskReserve  = 16 << 20
	drainTimeout = 2 * time.Second
	// callTimeout is the deadline of the run's own calls, and more than a broker waits for a leader.
	callTimeout = 6 * time.Second
)

// A broker keeps its folder and its addresses from one life to the next. All of its
// traffic goes through links, so that any of it can fail.
type broker struct {
	run            *run
	id             uint64
	addr, peerAddr string
	front          *loopback.Link             // that clients dial
	links          map[*broker]*loopback.Link // that it dials its peers through
	log            *os.File
	sim            *machine           // nil for the binary
	daemon         *testbroker.Daemon // nil if it is simulated
	admin          arusv1connect.AdminServiceClient
	api            arusv1connect.BrokerServiceClient

	busy    sync.Mutex // held by whoever ends or begins a life, and for what follows
	life    *life
	damaged bool        // so it may refuse to go on, and its operator empties its folder
	removed atomic.Bool // it has left its cluster, and waits with an empty folder

	wipes    int      // how often its folder has been emptied
	setAside []string // the folders of old data that have been seen in its own
}

func (b *broker) String() string { return fmt.Sprint("broker-", b.id) }

func (r *run) startBrokers() {
	for id := range uint64(r.size) {
		b := &broker{
			run: r, id: id + 1, addr: testport.Reserve(r.t), peerAddr: testport.Reserve(r.t),
			links: map[*broker]*loopback.Link{},
		}
		b.log, b.front = r.logFile(b.String()), loopback.NewLink(r.t, b.addr, r.tap)
		if r.simulated {
			b.sim = newMachine(r.seed<<8 | b.id)
		} else {
			b.daemon = testbroker.NewDaemon(r.t, "--advertise", b.front.Addr(),
				"--disk-reserve", fmt.Sprint(diskReserve), "--drain-timeout", drainTimeout.String(), "--pprof",
				"--kafka-session-timeout", history.SessionTimeout.String())
			_, b.daemon.Dir = b.folder()
			b.daemon.Addr, b.daemon.Env = b.addr, nil
		}
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		r.t.Cleanup(transport.CloseIdleConnections)
		rpc := connect.NewClient(connecthttp.NewTransport(&http.Client{Transport: transport}, "http://"+b.front.Addr()))
		b.admin, b.api = arusv1connect.NewAdminServiceClient(rpc), arusv1connect.NewBrokerServiceClient(rpc)
		r.brokers = append(r.brokers, b)
	}
	for _, b := range r.brokers {
		for _, peer := range r.brokers {
			if peer != b {
				b.links[peer] = loopback.NewLink(r.t, peer.peerAddr, nil)
			}
		}
	}
	for _, b := range r.brokers {
		b.start()
		r.tasks.Go(b.supervise)
	}
}

// peers returns the peer addresses that it is started with; none for a lone broker.
func (b *broker) peers() map[uint64]string {
	peers := map[uint64]string{}
	for peer, link := range b.links {
		peers[peer.id], peers[b.id] = link.Addr(), b.peerAddr
	}
	return peers
}

func (b *broker) start() {
	if b.sim != nil {
		b.life = b.simulate()
		return
	}
	var flags []string
	if peers := b.peers(); len(peers) > 0 {
		flags = testbroker.PeerFlags(b.id, peers)
	}
	l := spawn(b.daemon.Command(flags...), b.log)
	l.drain = func() { l.signal(syscall.SIGTERM) }
	b.life = l
}

func (b *broker) folder() (vfs.FS, string) {
	if b.sim != nil {
		return b.sim.disk.Load(), "data"
	}
	return vfs.OS, filepath.Join(b.run.dir, b.String())
}

// wipe empties the folder of a broker that is down.
func (b *broker) wipe() {
	b.damaged = false
	b.wipes++
	b.run.Add(history.Event{Op: history.Emptied, Who: b.String()})
	if disk, dir := b.folder(); b.sim != nil {
		b.sim.changeDisk()
	} else if err := disk.Remove(dir); err != nil {
		b.run.t.Error(err)
	}
}

// supervise does what an operator would about a broker that ends by itself.
func (b *broker) supervise() {
	r := b.run
	for ; r.ctx.Err() == nil; r.sleep(100 * time.Millisecond) {
		if b.busy.Lock(); b.life.over() {
			b.revive()
		}
		b.busy.Unlock()
	}
}

func (b *broker) revive() {
	r := b.run
	switch err := b.life.err; {
	case err == nil || strings.Contains(b.exitReason(), "was removed from the cluster"):
		b.wipe()
		b.removed.Store(true)
	case errors.Is(err, server.ErrOldCopy): // The next start sets the data aside, which the checker wants a reason for.
	case b.damaged && !b.life.panicked():
		r.Add(history.Event{Op: history.Fault, Who: "operator", Text: fmt.Sprint("empties the folder of ", b, ": ", b.exitReason())})
		b.wipe()
	default:
		r.broke(b.String(), b.exitReason())
		r.sleep(5 * time.Second)
	}
	b.start()
}

// exitReason returns why its life has ended with an error.
func (b *broker) exitReason() string {
	if b.sim != nil {
		return b.life.err.Error()
	}
	log, _ := os.ReadFile(b.log.Name()) // Without it, the exit status has to do.
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return fmt.Sprint(b.life.err, ": ", lines[len(lines)-1])
}

// kill is kill -9. If the broker had already panicked, the run fails.
func (b *broker) kill() {
	b.life.kill()
	if b.life.panicked() {
		b.run.broke(b.String(), b.life.err)
	}
}

// call makes a unary call of the run's own.
func call[Request, Response any](r *run, method func(context.Context, Request) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	return method(ctx, request)
}
