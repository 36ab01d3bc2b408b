// Package server runs an Arus broker, in the arus command or inside any Go program.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/arusmq/arus/internal/cluster"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/server/internal/coordinate"
	"github.com/arusmq/arus/server/internal/deliver"
	"github.com/arusmq/arus/server/internal/produce"
	"github.com/arusmq/arus/server/internal/recent"
	"github.com/arusmq/arus/server/internal/rpc"
)

// Config is a broker's settings. Every zero value is a working default.
type Config struct {
	// DataDir holds everything that the broker stores. The default is "arus-data".
	DataDir string
	// Listen is the address of the API. The default is "127.0.0.1:7450", and port 0 picks a free one.
	// Whoever can reach it can use the broker.
	Listen string
	// CORSOrigins are the web pages that may use the broker, such as "https://shop.example". All others are refused.
	CORSOrigins []string
	// AllowedHosts are the names that the broker may be called by, as through a proxy, besides
	// localhost and IP addresses. Off loopback and with none listed, any name will do.
	AllowedHosts []string
	// AutoCreateTopics makes a topic, with the default settings, when it is first produced to.
	AutoCreateTopics bool
	// DrainTimeout is how long Shutdown gives members to commit what they hold. The default is 10 s.
	DrainTimeout time.Duration
	// DiskReserveBytes is the free space below which records are refused. Commits,
	// deletions and dead letters go on down to a quarter of it. The default is 512 MiB.
	DiskReserveBytes int64
	// Logger gets the broker's log. The default is slog.Default().
	Logger *slog.Logger

	// NodeID is the broker's name in its cluster, from 1 (the default) to 65,535. A data folder keeps its id.
	NodeID uint64
	// Peers are brokers' peer addresses by node id, this broker's own among them. With none, it runs
	// alone. Brokers with empty data folders and the same Peers found a cluster; one that finds a
	// cluster among them joins it.
	Peers map[uint64]string
	// PeerListen is where to listen for peers, if not on the broker's own address in Peers.
	PeerListen string
	// Advertise is where clients may reach this broker directly. The default is the address that
	// it listens on, or none if that is a wildcard.
	Advertise string
	// PeerSecret authenticates brokers to each other and encrypts their traffic. It has at least 16
	// bytes. Off loopback, either it or the three files below are required.
	PeerSecret string
	// PeerCertFile, PeerKeyFile and PeerCAFile are PEM files for mutual TLS between brokers.
	PeerCertFile, PeerKeyFile, PeerCAFile string
	// InSyncWindow is how long a replica may be behind its leader and still count as in sync. The default is 30 s.
	InSyncWindow time.Duration

	fs vfs.FS // for tests that cut the power
}

// A Server is a running broker.
type Server struct {
	config    Config
	node      *cluster.Node
	groups    *coordinate.Coordinator
	consumers *deliver.Hub
	listener  *listener

	beginDrain context.CancelFunc
	failed     chan error
	tasks      sync.WaitGroup

	shutdown    sync.Once
	shutdownErr error
}

// Start recovers the data folder, or creates it, and returns once the broker listens.
// A lone broker is ready by then. One with peers may still have to wait for them.
func Start(config Config) (*Server, error) {
	config.DataDir = cmp.Or(config.DataDir, "arus-data")
	config.Listen = cmp.Or(config.Listen, "127.0.0.1:7450")
	config.DrainTimeout = cmp.Or(config.DrainTimeout, 10*time.Second)
	config.InSyncWindow = cmp.Or(config.InSyncWindow, 30*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	if len(config.Peers) > 0 {
		config.NodeID = cmp.Or(config.NodeID, 1)
	}
	if config.DrainTimeout < 0 || config.DiskReserveBytes < 0 || config.InSyncWindow < 0 {
		return nil, errors.New("the drain timeout, the disk reserve and the in-sync window cannot be negative")
	}
	gate, gateErr := rpc.NewGate(config.CORSOrigins, config.AllowedHosts)
	trust, trustErr := config.peerTLS()
	if err := cmp.Or(gateErr, config.checkCluster(), trustErr); err != nil {
		return nil, err
	}
	// The ports come first: if one is taken, no folder is made or recovered in vain.
	socket, err := listen(config.Listen)
	if err != nil {
		return nil, err
	}
	peerSocket, err := config.listenForPeers(trust != nil)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	s := &Server{config: config, failed: make(chan error, 1)}
	listening := socket.Addr().(*net.TCPAddr)
	parts, err := s.open(config.advertised(listening), peerSocket, trust)
	if err != nil {
		if peerSocket != nil {
			_ = peerSocket.Close() // The node may have closed it.
		}
		return nil, errors.Join(err, socket.Close())
	}
	s.serve(socket, gate.Guard(rpc.NewHandler(parts), listening.IP.IsLoopback()), parts.Serving.Done())
	return s, nil
}

func listen(address string) (net.Listener, error) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; stop what is using it, or choose another address", address, cause(err))
	}
	return socket, nil
}

// cause strips the address from a network error, which the caller has said already.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

func (s *Server) open(address string, peerSocket net.Listener, trust *tls.Config) (parts rpc.Parts, err error) {
	c := s.config
	s.node, err = cluster.Open(cluster.Options{
		Dir: c.DataDir, FS: c.fs, ReserveBytes: c.DiskReserveBytes, Logger: c.Logger,
		NodeID: c.NodeID, Peers: maps.Clone(c.Peers), PeerTLS: trust, Address: address, InSyncWindow: c.InSyncWindow,
	})
	if err != nil {
		return parts, err
	}
	cache := new(recent.Cache)
	s.groups = coordinate.New(s.node, cache, c.Logger)
	s.consumers = deliver.NewHub(s.node, s.groups, cache, c.Logger)
	parts = rpc.Parts{Node: s.node, Groups: s.groups, Producers: produce.New(s.node, s.groups, c.AutoCreateTopics), Consumers: s.consumers, Logger: c.Logger}
	parts.Serving, s.beginDrain = context.WithCancel(context.Background())
	if err = s.node.Start(peerSocket, parts.RegisterForPeers); err == nil && peerSocket == nil {
		select {
		case <-s.node.Ready():
		case err = <-s.node.Failed():
		}
	}
	if err != nil {
		return parts, errors.Join(err, s.close())
	}
	return parts, nil
}

func (s *Server) close() error {
	defer s.groups.Wait()
	if s.listener != nil { // A call may be waiting for a write that only closing the node will end.
		defer s.listener.wait()
	}
	return s.node.Close()
}

func (s *Server) serve(socket net.Listener, handler http.Handler, draining <-chan struct{}) {
	s.listener = newListener(socket, s.config.Logger, handler)
	s.tasks.Go(func() {
		if err := s.listener.serve(); !errors.Is(err, http.ErrServerClosed) {
			s.fail(fmt.Errorf("serving on %s: %w", s.Addr(), err))
		}
	})
	s.tasks.Go(func() {
		select {
		case err := <-s.node.Failed():
			s.fail(err)
		case <-draining:
		}
	})
}

func (s *Server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

// Addr returns the address that the broker listens on, as host:port.
func (s *Server) Addr() string { return s.listener.socket.Addr().String() }

// Failed gives an error if the broker cannot go on, as when its own state cannot
// be written. The caller should then call Shutdown.
func (s *Server) Failed() <-chan error { return s.failed }

// Ready is closed once the broker has joined its cluster and its replicas have caught up.
func (s *Server) Ready() <-chan struct{} { return s.node.Ready() }

// Dismissed is closed when the cluster asks the broker to stop, or has removed it. The
// caller should then call Shutdown.
func (s *Server) Dismissed() <-chan struct{} { return s.node.Dismissed() }

// Shutdown stops the broker in good order. It fails health checks, refuses new
// streams, tells clients, answers the batches that it has taken, takes commits
// until the drain timeout, hands what it leads to other brokers, and leaves the
// folder synced and unlocked.
//
// If ctx ends first, it stops waiting for clients and peers. That loses nothing that was
// acknowledged, and is not an error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.beginDrain()
		s.node.Drain()
		s.consumers.Drain(ctx, s.config.DrainTimeout)
		s.node.HandOver(ctx)
		s.listener.close(ctx)
		s.tasks.Wait()
		s.shutdownErr = s.close()
	})
	return s.shutdownErr
}
