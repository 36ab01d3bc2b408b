// Package cluster owns a broker's replicated state: the catalog, the broker's replicas of partitions, and the
// replicated key-value stores that higher layers register. Each is a Raft group. A lone broker is a cluster of one.
//
// The package founds or joins a cluster, sends changes to the controller, keeps the lease on the catalog, reports the
// cluster's status, and recovers from a lost majority. Node is its entry point.
//
// It may call replication, partitions and internal. It never imports consumergroup or server, which pass it callbacks
// instead.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/clocks"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	"github.com/arusmq/arus/cluster/internal/route"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/internal/wall"
	"github.com/arusmq/arus/replication/kvstore"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// transferTimeout bounds how long a broker that is shutting down waits for others to take over.
const transferTimeout = 10 * time.Second

var errClosed = errs.Draining.New("the broker is shutting down; try again")

// Options are a node's identity, peers and storage settings.
type Options struct {
	Dir          string
	FS           vfs.FS // nil means the operating system's file system
	Clock        wall.Clock
	ReserveBytes int64
	Logger       *slog.Logger

	// NodeID may be 0 for a lone broker, which then keeps the id that it has, or takes 1.
	NodeID uint64
	// Peers has the brokers' peer addresses by node id, including this broker's. It is empty for a lone broker.
	Peers   map[uint64]string
	PeerTLS *tls.Config
	// Address is where clients may reach the broker; it may be empty.
	Address string
	// KafkaAddress is the same for Kafka's clients.
	KafkaAddress string
	InSyncWindow time.Duration
	// SendQueueBytes bounds each of the two send queues to a peer. Received Raft messages that wait to be processed are
	// bounded by twice this value. 0 means 128 MiB.
	SendQueueBytes int64
	// KeyMapBytes bounds the memory for the keys of a compaction. 0 means 64 MiB.
	KeyMapBytes int64

	// Traffic returns the broker's traffic totals, for status reports. Synced is called with the duration of each sync
	// of a log. Both may be nil.
	Traffic func() *arusv1.Traffic
	Synced  func(time.Duration)
}

// A Node is one broker's part in its cluster. It builds, starts and stops the parts that own the state, and most of
// its exported methods are those of the parts that it embeds. It is safe for concurrent use.
type Node struct {
	*lifecycle        // Ready, Failed and Dismissed
	*dataFolder       // the broker's ids, its Pebble database and its disk space
	*kvStores         // the replicated key-value stores
	*catalogSync      // the lease on the catalog
	*featureGate      // the feature level
	*surveyor         // the status of partitions and brokers
	*topicService     // topics by name
	*partitionService // partitions by topic id and index
	*cleaningService  // compaction and erasure on request
	*scheduleService  // listing and cancelling scheduled records

	// Catalog may be behind the controller's. Call Freshen before answering a client from it, as Topic does.
	Catalog *catalog.Catalog
	// Network reaches the other brokers.
	Network *peer.Network

	clock           *clocks.Clock
	host            *multiraft.Host
	replicas        *replicamanager.Manager
	expirer         *expirer
	compactor       *compactor
	cutter          *cutter
	router          *route.Router
	nodes           nodes
	controller      *controller.Controller
	backgroundTasks *backgroundTasks
	reporter        *reporter
	recovery        *recovery
	bootstrapper    *bootstrapper
	oldCopyGuard    *oldCopyGuard
}

// Open locks and reads a data folder, or creates it. The node does nothing until it is started.
func Open(o Options) (*Node, error) {
	o.FS = cmp.Or(o.FS, vfs.OS)
	clock := clocks.New(o.Clock, o.Logger)
	folder, err := openDataFolder(o, clock.Now)
	if err != nil {
		return nil, err
	}
	n := &Node{lifecycle: newLifecycle(o.Logger), dataFolder: folder, Catalog: folder.catalog, clock: clock}
	n.disk.DelayStart = clock.DelayStart
	lease := newCatalogLease()
	n.assembleReplication(lease)
	n.assembleServices(lease)
	n.assembleTasks()
	return n, nil
}

// assembleReplication builds the parts that run the Raft groups and reach their leaders.
func (n *Node) assembleReplication(lease *catalogLease) {
	o := n.options
	n.Network = peer.New(peer.Options{
		Node: n.ID(), Addresses: o.Peers, TLS: o.PeerTLS, SendQueueBytes: o.SendQueueBytes,
		ClusterLevel: n.Catalog.Level, Boots: n.boots, Clock: o.Clock, Logger: o.Logger,
	})
	n.host = multiraft.NewHost(multiraft.Options{
		Node: n.ID(), Network: n.Network, Level: n.Catalog.Level,
		InSyncWindow: o.InSyncWindow, MaxInboxBytes: 2 * o.SendQueueBytes, Logger: o.Logger,
	})
	n.replicas = replicamanager.New(replicamanager.Options{
		Disk: n.disk, Host: n.host, Catalog: n.Catalog, CatalogConfirmed: lease.valid, ExpiryTime: n.clock.ExpiryTime,
		Changed: func(log string) { n.router.Changed(log) }, KeyMapBytes: cmp.Or(o.KeyMapBytes, 64<<20), Logger: o.Logger,
	})
	n.router = route.New(route.Options{Catalog: n.Catalog, Network: n.Network, Host: n.host, Replicas: n.replicas})
	n.controller = &controller.Controller{Catalog: n.Catalog, State: n.Network.State, CheckSpace: n.CheckSpace, Logger: o.Logger}
	n.kvStores = &kvStores{
		host: n.host, folder: n.dataFolder, catalog: n.Catalog, life: n.lifecycle, specs: []kvstore.Spec{n.Catalog.StoreSpec()},
	}
	n.nodes = nodes{NewPeerService[nodeAPI](n, nodeService{n}, peerpbconnect.NewNodeServiceClient)}
}

// assembleServices builds the parts that serve calls.
func (n *Node) assembleServices(lease *catalogLease) {
	n.catalogSync = &catalogSync{
		nodes: n.nodes, life: n.lifecycle, folder: n.dataFolder, catalog: n.Catalog, host: n.host, network: n.Network, lease: lease,
	}
	n.featureGate = &featureGate{catalog: n.Catalog, state: n.Network.State}
	n.surveyor = &surveyor{catalog: n.Catalog, nodes: n.nodes, folder: n.dataFolder, network: n.Network}
	n.topicService = &topicService{catalogSync: n.catalogSync, catalog: n.Catalog, surveyor: n.surveyor, features: n.featureGate}
	n.partitionService = &partitionService{router: n.router, catalog: n.Catalog, catalogSync: n.catalogSync, replicas: n.replicas}
	n.cleaningService = &cleaningService{
		partitions: n.partitionService, surveyor: n.surveyor, catalog: n.Catalog, catalogSync: n.catalogSync,
		replicas: n.replicas, state: n.Network.State, previewing: make(chan struct{}, 1),
	}
	n.scheduleService = &scheduleService{partitions: n.partitionService}
	n.recovery = &recovery{
		catalogSync: n.catalogSync, features: n.featureGate, catalog: n.Catalog, surveyor: n.surveyor, nodes: n.nodes,
	}
}

// assembleTasks builds the parts that work in the background.
func (n *Node) assembleTasks() {
	logger := n.options.Logger
	n.bootstrapper = &bootstrapper{folder: n.dataFolder, life: n.lifecycle, logger: logger, network: n.Network}
	n.oldCopyGuard = &oldCopyGuard{folder: n.dataFolder, life: n.lifecycle}
	n.expirer = newExpirer(n.replicas, logger)
	n.compactor = &compactor{replicas: n.replicas, catalog: n.Catalog, surveyor: n.surveyor, clock: n.clock, logger: logger}
	n.cutter = &cutter{catalog: n.Catalog, controller: n.controller, router: n.router, logger: logger}
	n.reporter = &reporter{nodes: n.nodes, folder: n.dataFolder, catalog: n.Catalog, replicas: n.replicas, host: n.host}
	n.backgroundTasks = &backgroundTasks{
		catalog: n.Catalog, network: n.Network, stores: n.kvStores, replicas: n.replicas, expirer: n.expirer, folder: n.dataFolder,
		controller: n.controller, catalogSync: n.catalogSync, life: n.lifecycle, host: n.host, clock: n.clock,
	}
}

// Start opens and starts the node's replicas. A node with an empty data folder first founds or joins a cluster, in the
// background. A damaged partition does not make Start fail.
//
// If socket is not nil, the node serves its peers on it, together with the services that register adds.
func (n *Node) Start(socket net.Listener, register func(*connect.Server)) error {
	if socket != nil {
		n.Network.Serve(socket, func(s *connect.Server) {
			peerpbconnect.RegisterDoorServiceHandler(s, bootstrapService{n.dataFolder, n.nodes})
			peerpbconnect.RegisterNodeServiceHandler(s, nodeService{n})
			peerpbconnect.RegisterReplicaServiceHandler(s, n.router.Service())
			register(s)
		})
	}
	if n.ClusterID() != "" {
		return n.startReplication()
	}
	n.tasks.Go(func() {
		err := n.bootstrapper.bootstrap()
		if err == nil {
			err = n.startReplication()
		}
		if err != nil && n.ctx.Err() == nil {
			n.fail(err)
		}
	})
	return nil
}

// startReplication opens the key-value stores and the partitions' replicas, and starts the background tasks. It
// connects to the peers only after the replicas are open, so that no peer calls a replica that is not there yet.
func (n *Node) startReplication() error {
	identity := n.identity.Load()
	if err := n.startStores(identity); err != nil {
		return err
	}
	if err := n.replicas.Start(n.ctx, identity.GetRaftId()); err != nil {
		return err
	}
	n.Network.Enter(identity, networkHandler{n.host, n})
	b := n.backgroundTasks
	tasks := []func(context.Context){
		b.followBrokers, b.followPlacements, b.enforceRetention, n.expirer.expire, b.watchSpace, n.reporter.report, b.catchUp,
		n.controller.Run, n.renewLease, n.watchGroupsStore, b.compareClocks, n.oldCopyGuard.advanceBoot, n.compactor.run, n.replicas.Clean,
		n.cutter.run,
	}
	for _, task := range tasks {
		n.tasks.Go(func() { task(n.ctx) })
	}
	return nil
}

// CutOff reports whether the node cannot reach most of its cluster.
func (n *Node) CutOff() bool {
	g := n.host.Group(stored.CatalogLog)
	return g == nil || !stored.Majority(stored.NodesOf(g.Members().GetVoters()), n.Network.Live)
}

// CatalogCurrent reports whether the catalog here is keeping up with the controller's.
func (n *Node) CatalogCurrent() bool { return n.replicas.CatalogCurrent() }

// Drain tells the other brokers that this one is shutting down, so that they give it no new replicas or leaderships.
func (n *Node) Drain() { n.Network.SetHeartbeat(func(p *peerpb.Heartbeat) { p.Draining = true }) }

// TransferLeaderships moves the leadership of each Raft group that this node leads to another broker, if another broker
// can take over. Call Drain first.
func (n *Node) TransferLeaderships(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	n.host.TransferLeaderships(ctx)
}

// Close stops every Raft group, and leaves the folder synced and unlocked.
func (n *Node) Close() error {
	n.stop()
	n.tasks.Wait()
	n.stopStores()
	err := n.replicas.Close(errClosed)
	n.router.Close(errClosed)
	n.Network.Close()
	n.host.Close()
	return errors.Join(err, n.closeFolder())
}
