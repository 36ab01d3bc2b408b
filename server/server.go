// Package server runs an Arus broker, in the arus command or inside any Go program.
//
// It owns the broker's settings, its sockets, and the order in which its parts start and stop. It may call every layer
// below it: transactions, consumergroup, cluster, replication and internal.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"sync"

	connectrpc "connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/console"
	"github.com/arusmq/arus/consumergroup/batchcache"
	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/consumergroup/delivery"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/connect"
	"github.com/arusmq/arus/server/internal/kafka"
	"github.com/arusmq/arus/server/internal/requestreply"
	"github.com/arusmq/arus/server/internal/telemetry"
	transactions "github.com/arusmq/arus/transactions/coordinator"
)

// ErrOldCopy is matched by the error of Failed when a peer has seen a later state of the broker's
// data folder. Shut the server down and start it again: it then sets the data aside, and is rebuilt from its peers.
var ErrOldCopy = cluster.ErrOldCopy

// A Server is a running broker.
type Server struct {
	config       Config
	node         *cluster.Node
	groups       *coordinator.Coordinator
	transactions *transactions.Coordinator
	consumers    *delivery.Hub
	callers      *requestreply.Router
	broker       *broker.Broker
	listener     *listener
	splitter     *protocolSplitter // nil if Kafka's protocol is off
	kafka        *kafka.Server     // likewise
	meter        *telemetry.Meter
	metrics      *telemetry.Metrics // nil if they are off

	beginDrain context.CancelFunc
	failed     chan error
	tasks      sync.WaitGroup

	shutdown    sync.Once
	shutdownErr error
}

// Start recovers the data folder, or creates it, and returns once the broker listens.
// A lone broker is ready by then. One with peers may still have to wait for them.
func Start(config Config) (*Server, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	gate, gateErr := connect.NewGate(config.CORSOrigins, config.AllowedHosts)
	access, accessErr := auth.New(config.AuthFile, config.TLSClientCAFile != "", config.Logger)
	signersErr := access.FollowClientCAs(config.TLSClientCAFile)
	secure, secureErr := config.clientTLS()
	trust, trustErr := config.peerTLS()
	if err := cmp.Or(gateErr, accessErr, secureErr, signersErr, trustErr); err != nil {
		return nil, err
	}
	// Listen before opening the data folder, so that a port in use fails before any folder is created or recovered.
	socket, err := listen(config.Listen)
	if err != nil {
		return nil, err
	}
	peerSocket, err := config.listenForPeers(trust != nil)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	s := &Server{config: config, meter: new(telemetry.Meter), failed: make(chan error, 1)}
	listening := socket.Addr().(*net.TCPAddr)
	if err := s.open(listening, peerSocket, trust); err != nil {
		if peerSocket != nil {
			_ = peerSocket.Close() // The node may have closed it.
		}
		return nil, errors.Join(err, socket.Close())
	}
	shares := config.shares()
	socket = budget.NewIntake(socket.(*net.TCPListener), shares.Unread)
	if secure != nil {
		socket = tls.NewListener(socket, secure)
	}
	requests, replies := &budget.Requests{Limit: shares.Requests}, budget.NewReplies(shares.Replies)
	connections := &connectionLimit{max: int64(config.MaxConnections)}
	if !config.NoKafka {
		s.kafka = kafka.New(kafka.Options{
			Broker: s.broker, Access: access, Requests: requests, Replies: replies, Shares: shares, Meter: s.meter, Logger: config.Logger,
			Address: config.advertisedToKafka(listening),
		})
		s.splitter = splitProtocols(socket, connections, s.kafka)
		socket = s.splitter
	}
	parts := connect.Parts{
		Broker: s.broker, Access: access, Meter: s.meter, Logger: config.Logger,
		Limits: &connect.Limits{Calls: int64(config.MaxStreams), Requests: requests}, Replies: replies,
	}
	s.addPages(&parts)
	s.tasks.Go(func() { s.transactions.EndOrphans(s.broker.Serving()) })
	s.tasks.Go(func() { access.Watch(s.broker.Serving()) })
	s.serve(socket, connections, gate.Guard(connect.NewHandler(parts), listening.IP.IsLoopback(), access.Enforces()))
	return s, nil
}

// addPages adds what the broker serves besides its calls.
func (s *Server) addPages(parts *connect.Parts) {
	if s.metrics != nil {
		parts.Metrics = s.metrics
	}
	if s.config.Pprof {
		parts.Profiles = telemetry.Profiles()
	}
	if !s.config.NoConsole {
		parts.Console = console.Handler()
	}
}

func listen(address string) (net.Listener, error) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; stop what is using it, or choose another address", address, cause(err))
	}
	return socket, nil
}

// cause strips the address from a network error, because the caller's message already has it.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

func (s *Server) open(listening *net.TCPAddr, peerSocket net.Listener, trust *tls.Config) (err error) {
	c := s.config
	s.node, err = cluster.Open(cluster.Options{
		Dir: c.DataDir, FS: c.fs, Clock: c.clock, ReserveBytes: c.DiskReserveBytes, Logger: c.Logger,
		NodeID: c.NodeID, Peers: maps.Clone(c.Peers), PeerTLS: trust, InSyncWindow: c.InSyncWindow,
		Address: c.advertised(listening), KafkaAddress: c.advertisedToKafka(listening),
		SendQueueBytes: c.shares().SendQueue, KeyMapBytes: c.shares().KeyMap, Traffic: s.meter.Traffic, Synced: s.meter.Synced,
	})
	if err != nil {
		return err
	}
	if !c.NoMetrics {
		s.metrics, err = telemetry.Start(s.meter, s.node.ID(), c.Logger)
		if err != nil {
			return errors.Join(err, s.node.Close())
		}
	}
	cache := new(batchcache.Cache)
	s.groups = coordinator.New(s.node, cache, c.Logger)
	s.groups.KafkaSessionTimeout = c.KafkaSessionTimeout
	s.groups.QueueBytes = c.shares().Queues
	s.transactions = transactions.New(s.node, s.groups, c.Logger)
	s.consumers = delivery.NewHub(s.node, s.groups, cache, c.Logger)
	// Half of the calls are kept for other work, so that waiting requests cannot shut out their own replies.
	s.callers = requestreply.NewRouter(s.node, max(c.MaxStreams/2, 1))
	s.groups.OnFailedRequests = s.callers.Fail
	serving, beginDrain := context.WithCancel(context.Background())
	s.beginDrain = beginDrain
	s.broker = broker.New(broker.Options{
		Node: s.node, Groups: s.groups, Transactions: s.transactions, Consumers: s.consumers, Meter: s.meter, Serving: serving,
		Callers: s.callers, AutoCreateTopics: c.AutoCreateTopics, MaxPendingBytes: c.shares().Pending,
	})
	err = s.node.Start(peerSocket, s.registerForPeers)
	if err == nil && peerSocket == nil {
		select {
		case <-s.node.Ready():
		case err = <-s.node.Failed():
		}
	}
	if err != nil {
		return errors.Join(err, s.close(context.Background()))
	}
	return nil
}

// registerForPeers registers the calls that other brokers forward to this one. They are never forwarded again. They have
// no access check, because the forwarding broker has checked the caller and only brokers can reach them.
func (s *Server) registerForPeers(server *connectrpc.Server) {
	s.groups.RegisterForPeers(server, func(encoded string) coordinator.Reader { return auth.DecodeReader(encoded) })
	s.transactions.RegisterForPeers(server)
	s.consumers.RegisterForPeers(server)
	s.callers.RegisterForPeers(server)
}

// drainClients gives members until the drain timeout to commit, and waiting requests as long to get their replies.
func (s *Server) drainClients(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.config.DrainTimeout)
	defer cancel()
	s.consumers.Drain(ctx, s.config.DrainTimeout)
	if len(s.config.Peers) == 0 { // A lone broker's members have all gone by now, so nobody is left to reply.
		cancel()
	}
	s.callers.Drain(ctx)
}

// closeConnections gives clients' calls a little time to finish, and then ends their connections.
func (s *Server) closeConnections(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	var closing sync.WaitGroup
	defer closing.Wait()
	if s.kafka != nil {
		closing.Go(func() { s.kafka.Close(ctx) })
	}
	s.listener.close(ctx)
}

func (s *Server) close(ctx context.Context) error {
	if s.metrics != nil {
		s.metrics.Stop(ctx)
	}
	defer s.callers.Wait()
	defer s.groups.Wait()
	defer s.transactions.Wait()
	// Wait for handlers only after the node has closed, because one may be waiting for a write that ends only then.
	if s.listener != nil {
		defer s.listener.wait()
	}
	if s.splitter != nil {
		defer s.splitter.wait()
	}
	return s.node.Close()
}

func (s *Server) serve(socket net.Listener, connections *connectionLimit, handler http.Handler) {
	s.listener = newListener(socket, connections, s.config.Logger, handler)
	if s.metrics != nil {
		s.metrics.Observe(telemetry.Broker{
			Node: s.node, Lags: s.groups.NewLagReader(), Transactions: s.transactions,
			Connections: connections.open.Load, MaxConnections: connections.max, WaitingRequests: s.callers.Waiting,
		})
	}
	s.tasks.Go(func() {
		if err := s.listener.serve(); !errors.Is(err, http.ErrServerClosed) {
			s.fail(fmt.Errorf("serving on %s: %w", s.Addr(), err))
		}
	})
	s.tasks.Go(func() {
		select {
		case err := <-s.node.Failed():
			s.fail(err)
		case <-s.broker.Serving().Done():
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

// Shutdown stops the broker gracefully. It fails health checks, refuses new streams, notifies clients, answers the
// batches that it has accepted, accepts commits and replies until the drain timeout, transfers its leaderships to other
// brokers, and leaves the folder synced and unlocked.
//
// If ctx ends first, it stops waiting for clients and peers. That loses nothing that was acknowledged, and is not an
// error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.beginDrain()
		s.node.Drain()
		s.drainClients(ctx)
		s.node.TransferLeaderships(ctx)
		s.closeConnections(ctx)
		s.tasks.Wait()
		s.shutdownErr = s.close(ctx)
	})
	return s.shutdownErr
}
