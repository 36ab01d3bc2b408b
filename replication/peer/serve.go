package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/replication/boots"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// protocolVersion changes when brokers of two versions can no longer work together.
const protocolVersion = "2"

// The headers of every request between brokers.
const (
	versionHeader = "Arus-Peer-Version"
	levelHeader   = "Arus-Feature-Level" // the highest that the caller knows
	clusterHeader = "Arus-Cluster"
	fromHeader    = "Arus-From" // the caller's Raft id in the key-value stores
	toHeader      = "Arus-To"   // the node id that it means to reach
)

const (
	maxStreams        = 500 // on one connection; a caller opens more connections past that
	streamBufferBytes = 4<<20 - 1
	maxSnapshotBytes  = 1 << 30
	linger            = 50 * time.Millisecond
)

func http2Config() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams:      maxStreams,
		MaxReadFrameSize:          1 << 20,
		MaxReceiveBufferPerStream: streamBufferBytes,
		// With a smaller buffer, streams that are not being read could stall the others on their
		// connection.
		MaxReceiveBufferPerConnection: (maxStreams + 1) * streamBufferBytes,
		SendPingTimeout:               silenceLimit,
		PingTimeout:                   2 * silenceLimit,
	}
}

// Serve answers peers on socket until the network closes. register adds other services beside the
// link service.
func (n *Network) Serve(socket net.Listener, register func(*connect.Server)) {
	services := connect.NewServer(translateErrors)
	peerpbconnect.RegisterLinkServiceHandler(services, linkService{n})
	register(services)
	mux := http.NewServeMux()
	connecthttp.Mount(mux, services, connecthttp.WithCompressors(), connecthttp.WithReadMaxBytes(wire.MaxMessageBytes))

	var calls sync.RWMutex // read-locked by each call, so that closing can wait for the last
	refusals := connecthttp.NewErrorWriter()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls.RLock()
			defer calls.RUnlock()
			if from, err := n.admit(r); err != nil {
				_ = refusals.Write(w, r, errs.ToConnect(err)) // The caller may have gone.
			} else {
				mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, from)))
			}
		}),
		Protocols:         new(http.Protocols),
		HTTP2:             http2Config(),
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          slog.NewLogLogger(n.Logger.Handler(), slog.LevelDebug),
	}
	// Browsers do not speak unencrypted HTTP/2, so no web page can reach a cleartext listener on
	// loopback.
	server.Protocols.SetUnencryptedHTTP2(true)
	if n.TLS != nil {
		socket = opaqueListener{tls.NewListener(socket, n.TLS)}
	}
	n.serving.Go(func() { _ = server.Serve(socket) }) // It ends only on Close.
	n.serving.Go(func() {
		<-n.closing
		// The links' streams never end by themselves, so Shutdown always waits for all of linger.
		// Meanwhile new calls are refused before they run, and the last replies are sent.
		ctx, cancel := context.WithTimeout(context.Background(), linger)
		defer cancel()
		_ = server.Shutdown(ctx)
		_ = server.Close()
		n.halt() // A handler may be waiting for an outgoing call.
		calls.Lock()
		defer calls.Unlock()
	})
}

// These types hide a *tls.Conn from net/http, which would look for a negotiated protocol on it. TLS
// is then only a tunnel, and one code path serves brokers with and without it.
type (
	opaqueConn     struct{ net.Conn }
	opaqueListener struct{ net.Listener }
)

func (l opaqueListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return opaqueConn{conn}, err
}

type callerKey struct{}

// admit checks who a request is from and for, and returns the caller's Raft id.
func (n *Network) admit(r *http.Request) (from uint64, err error) {
	m, cluster := n.membership.Load(), r.Header.Get(clusterHeader)
	from, _ = strconv.ParseUint(r.Header.Get(fromHeader), 10, 64)
	level, _ := strconv.ParseUint(r.Header.Get(levelHeader), 10, 32)
	switch version, to := r.Header.Get(versionHeader), r.Header.Get(toHeader); {
	case n.ctx.Err() != nil:
		return 0, errs.Unavailable.New("broker %d is shutting down", n.Node)
	case version != protocolVersion:
		return 0, errs.InvalidRequest.New("this is the peer port of broker %d, which speaks version %s of the peer protocol, not %.20q; "+
			"clients use another port", n.Node, protocolVersion, version)
	case to != strconv.FormatUint(n.Node, 10):
		return 0, errs.InvalidRequest.New("the address given for broker %.20s is that of broker %d; check --peers", to, n.Node)
	case strings.HasPrefix(r.URL.Path, "/"+peerpbconnect.DoorServiceName+"/"):
		return from, n.checkLevel(uint32(level))
	case m == nil:
		return 0, errs.Unavailable.New("broker %d has yet to join the cluster", n.Node)
	case cluster != m.GetClusterId():
		return 0, errs.InvalidRequest.New("broker %d belongs to cluster %s, not %.40q; check --peers and the data folders",
			n.Node, m.GetClusterId(), cluster)
	}
	err = cmp.Or(n.checkMembership(from), n.checkLevel(uint32(level)))
	if err != nil && r.URL.Path != peerpbconnect.LinkServiceSendProcedure {
		// The calling broker gets the real reason on its link's stream. On any other call the error
		// might be passed on to a client, which only needs to know that it should use another
		// broker.
		err = errs.Unavailable.New("broker %d is no longer in the cluster; use another", stored.NodeOf(from))
	}
	return from, err
}

// checkMembership fails if the catalog has removed or replaced a caller's data folder. A caller
// that the catalog does not list is accepted, because this broker's catalog may be behind.
func (n *Network) checkMembership(from uint64) error {
	switch b := n.broker(stored.NodeOf(from)); {
	case from == b.GetRaftId() && b.GetRemoved():
		return errs.Forbidden.New("broker %d was removed from the cluster; to use it again, empty its data folder and add it", b.GetNodeId())
	case from < b.GetRaftId(), from == b.GetRaftId() && !b.Joined():
		return errs.Forbidden.New("the cluster has given up this data folder of broker %d; start it with an empty one", b.GetNodeId())
	}
	return nil
}

// checkLevel fails if the highest feature level that a caller knows is below the cluster's.
func (n *Network) checkLevel(highest uint32) error {
	knows, needed := feature.FromField(highest), n.ClusterLevel()
	if knows < needed {
		return errs.Forbidden.New("the cluster is at feature level %d, and this Arus knows levels up to %d; upgrade Arus", needed, knows)
	}
	return nil
}

// checkBoots fails with StorageFailed if a caller's data folder is an old copy. The chain is nil in most packets.
func (n *Network) checkBoots(node uint64, chain *stored.BootChain) error {
	if len(chain.GetBoots()) == 0 {
		return nil
	}
	err := n.Boots.Check(node, chain)
	switch {
	case errors.Is(err, boots.ErrOldCopy):
		// A healthy broker's packet looks old too, if it is read late from a stream that the sender
		// has already closed, as after this broker was frozen. In that case the sender never reads
		// the refusal. So only the sender can tell a late packet from an old copy, and this broker
		// only warns.
		n.Logger.Warn("a broker's stream is refused, because it was long delayed or the broker's data folder is an old copy; "+
			"in the second case that broker logs an error", "node", node)
		return errs.StorageFailed.New("broker %d has seen broker %d in a later state than its data folder is in", n.Node, node)
	case err != nil:
		return errs.Unavailable.New("broker %d cannot store the start of broker %d: %v", n.Node, node, err)
	}
	return nil
}

func translateErrors(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		err := next(ctx, spec, stream)
		if _, transport := errors.AsType[*connect.Error](err); err == nil || transport || ctx.Err() != nil {
			return err
		}
		return errs.ToConnect(err)
	}
}

type linkService struct{ net *Network }

func (s linkService) Send(ctx context.Context, stream peerpbconnect.LinkServiceSendServerStream) error {
	from, handler := ctx.Value(callerKey{}).(uint64), s.net.membership.Load()
	p, err := stream.Receive()
	if err != nil {
		return err
	}
	l := s.net.link(stored.NodeOf(from))
	incoming := l.openIncoming(p.GetAddress())
	defer l.closeIncoming(incoming)
	for ; err == nil; p, err = stream.Receive() {
		if err := cmp.Or(s.net.checkMembership(from), s.net.checkLevel(p.GetHeartbeat().GetFeatureLevel())); err != nil {
			return err
		}
		if err := s.net.checkBoots(l.node, p.GetBootChain()); err != nil {
			return err
		}
		if !l.notePacket(incoming, p) {
			return errs.Unavailable.New("another stream has come from broker %d", l.node)
		}
		for _, e := range p.GetEnvelopes() {
			handler.Receive(e)
		}
	}
	return errs.Unavailable.New("the stream from broker %d has ended", l.node)
}

func (s linkService) SendSnapshot(_ context.Context, stream peerpbconnect.LinkServiceSendSnapshotServerStream) (*peerpb.Empty, error) {
	var data []byte
	for len(data) <= maxSnapshotBytes {
		piece, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return new(peerpb.Empty), s.receiveSnapshot(data)
		} else if err != nil {
			return nil, err
		}
		data = append(data, piece.GetData()...)
	}
	return nil, errs.LimitExceeded.New("a snapshot has at most %d bytes", maxSnapshotBytes)
}

// receiveSnapshot hands over an encoded envelope that has a snapshot, or a page that comes ahead of one.
func (s linkService) receiveSnapshot(data []byte) error {
	e, handler := new(peerpb.Envelope), s.net.membership.Load()
	if err := proto.Unmarshal(data, e); err != nil {
		return err
	}
	if len(e.GetMessage()) == 0 && e.GetPage() != nil {
		return handler.ReceivePage(e)
	}
	handler.Receive(e)
	return nil
}
