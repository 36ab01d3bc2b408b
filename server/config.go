package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/arusmq/arus/consumergroup/coordinator"
	"github.com/arusmq/arus/internal/memory"
	"github.com/arusmq/arus/internal/testsupport/testhook"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/internal/wall"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/server/internal/budget"
)

// Config is a broker's settings. Every zero value is a working default.
type Config struct {
	// DataDir holds everything that the broker stores. The default is "arus-data".
	DataDir string
	// Listen is the address of the API. The default is "127.0.0.1:7450", and port 0 picks a free one.
	// With neither AuthFile nor TLSClientCAFile, whoever can reach it can use the broker.
	Listen string
	// CORSOrigins are the web pages that may use the broker, such as "https://shop.example". All others are refused.
	CORSOrigins []string
	// AllowedHosts are the names that the broker may be called by, as through a proxy, besides
	// localhost and IP addresses. Off loopback and with none listed, any name will do.
	AllowedHosts []string
	// NoKafka turns off Kafka's protocol, which is otherwise served on Listen too.
	NoKafka bool
	// KafkaAdvertise is where Kafka's clients are told to reach this broker. The default is Advertise, or else the
	// address that each client connected to. Set it behind a mapped port or a load balancer.
	KafkaAdvertise string
	// KafkaSessionTimeout is how long a share consumer, or a Kafka client with group.protocol=consumer, may be silent
	// before it loses its place. It is from a second to an hour, and 45 s by default. A classic member sets its own.
	KafkaSessionTimeout time.Duration
	// AutoCreateTopics makes a topic, with the default settings, when it is first produced to.
	AutoCreateTopics bool
	// DrainTimeout is how long Shutdown gives members to commit what they hold. The default is 10 s.
	DrainTimeout time.Duration
	// DiskReserveBytes is the free space below which records are refused. Dead letters,
	// commits and deletions may use a part of it. The default is 512 MiB.
	DiskReserveBytes int64
	// Logger gets the broker's log. The default is slog.Default().
	Logger *slog.Logger

	// NoMetrics turns off /metrics, and the export that the standard OTEL_* variables would ask for.
	NoMetrics bool
	// NoConsole turns off the web console at /.
	NoConsole bool
	// Pprof serves Go's profiles at /debug/pprof/, to those who may administer the cluster.
	Pprof bool

	// TLSCertFile and TLSKeyFile are PEM files that make the API use TLS. These files, the peer certificates and
	// AuthFile are read again within a second or two of a change.
	TLSCertFile, TLSKeyFile string
	// TLSClientCAFile has the authorities of clients' certificates. With no AuthFile, every
	// client needs one, and may do anything.
	TLSClientCAFile string
	// AuthFile is a YAML file of tokens, issuers of JWTs and grants. Callers may do only what it grants.
	AuthFile string
	// AllowPlaintextTokens lets a broker with an AuthFile and no TLS listen off loopback, as
	// behind a proxy that ends TLS. Without it, such a broker does not start.
	AllowPlaintextTokens bool

	// MaxMemoryBytes is the memory to stay within under any load, at least 256 MiB and at most the limit of the
	// process's cgroup. The default is that limit, or else 4 GiB, and no more than the machine has.
	// It leaves a program's garbage collector alone: see runtime/debug.SetMemoryLimit for that.
	MaxMemoryBytes int64
	// MaxConnections bounds clients' connections. The default is 2,500 for each GiB of MaxMemoryBytes.
	MaxConnections int
	// MaxStreams bounds their calls and streams that are under way. The default is 10,000 for each GiB.
	MaxStreams int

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

	// For tests that cut the power, or move the clock.
	fs    vfs.FS
	clock wall.Clock
}

func init() {
	testhook.Simulate = func(config any, disk vfs.FS, clock wall.Clock) {
		c := config.(*Config)
		c.fs, c.clock = disk, clock
	}
}

// complete fills in the defaults, and fails if the settings cannot work.
func (c *Config) complete() error {
	c.DataDir = cmp.Or(c.DataDir, "arus-data")
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:7450")
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 10*time.Second)
	c.InSyncWindow = cmp.Or(c.InSyncWindow, 30*time.Second)
	c.KafkaSessionTimeout = cmp.Or(c.KafkaSessionTimeout, coordinator.DefaultKafkaSessionTimeout)
	maxMemory, err := memory.OfProcess().Choose(c.MaxMemoryBytes)
	if err != nil {
		return err
	}
	c.MaxMemoryBytes = maxMemory
	c.MaxConnections, c.MaxStreams = cmp.Or(c.MaxConnections, c.shares().Connections), cmp.Or(c.MaxStreams, c.shares().Streams)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if len(c.Peers) > 0 {
		c.NodeID = cmp.Or(c.NodeID, 1)
	}
	switch {
	case c.DrainTimeout < 0 || c.DiskReserveBytes < 0 || c.InSyncWindow < 0:
		return errors.New("the drain timeout, the disk reserve and the in-sync window cannot be negative")
	case c.AuthFile != "" && c.TLSCertFile == "" && !c.AllowPlaintextTokens && !peer.IsLoopback(c.Listen):
		return fmt.Errorf("%s is not a loopback address, so tokens would travel in the clear; "+
			"set TLSCertFile and TLSKeyFile, or AllowPlaintextTokens if a proxy ends TLS", c.Listen)
	case c.MaxConnections < 0 || c.MaxStreams < 0:
		return errors.New("the limits on connections and streams cannot be negative")
	}
	return cmp.Or(c.checkKafka(), c.checkCluster(), c.checkPeersApart())
}

func (c Config) shares() budget.Shares { return budget.Divide(c.MaxMemoryBytes) }

func (c Config) checkKafka() error {
	switch {
	case c.KafkaSessionTimeout < time.Second || c.KafkaSessionTimeout > time.Hour:
		return fmt.Errorf("the session timeout of Kafka's clients must be from a second to an hour, not %v", c.KafkaSessionTimeout)
	case c.KafkaAdvertise == "":
		return nil
	case c.NoKafka:
		return errors.New("an address is advertised to Kafka's clients, but their protocol is turned off; drop one of the two settings")
	}
	return peer.CheckAddress(c.KafkaAdvertise)
}
