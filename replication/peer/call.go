package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

const (
	dialTimeout = 2 * time.Second
	chunkBytes  = 1 << 20
	streamType  = "application/connect+" // begins the content type of every call but a unary one
)

var errSilent = errors.New("it has fallen silent")

// A Call talks to one broker through a client. Its context ends if that broker falls silent.
type Call func(context.Context, *connect.Client) error

// Query makes a call that is safe to repeat. It returns the other broker's error, or Unavailable if
// that broker gave no answer.
func (n *Network) Query(ctx context.Context, node uint64, call Call) error {
	return n.call(ctx, node, call, false)
}

// Mutate makes a call that is not safe to repeat. If the request may have arrived but got no
// answer, the error is OutcomeUnknown.
func (n *Network) Mutate(ctx context.Context, node uint64, call Call) error {
	return n.call(ctx, node, call, true)
}

func (n *Network) call(ctx context.Context, node uint64, call Call, mutates bool) error {
	var liveCtx context.Context
	l := (*n.links.Load())[node]
	if l != nil {
		l.mu.Lock()
		liveCtx = l.liveCtx
		l.mu.Unlock()
	}
	if liveCtx == nil {
		return errs.Unavailable.New("broker %d is down or cut off", node)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(liveCtx, func() { cancel(errSilent) })()
	err := call(ctx, l.client(l.calls))
	if _, answered := errs.FromConnect(err); err != nil && !answered && ctx.Err() != nil {
		err = errors.New(context.Cause(ctx).Error()) // Keep only the text, or the cause would be mistaken for the broker's answer.
	}
	return translateCallError(node, err, mutates)
}

// Probe is Query for a broker at a given address. It needs no link, so it works whether or not the
// broker there is a member.
func (n *Network) Probe(ctx context.Context, node uint64, address string, call Call) error {
	ctx, cancel := context.WithTimeout(ctx, 5*dialTimeout)
	defer cancel()
	transport := n.newTransport()
	defer transport.CloseIdleConnections()
	err := call(ctx, n.clientAt(transport, node, address))
	if closedWithoutAnswer(err) {
		return errs.Unavailable.New("broker %d at %s hangs up, or says nothing; %s", node, address, trustAdvice)
	}
	return translateCallError(node, err, false)
}

// trustAdvice is given when the other end closes the connection with no reason, as happens when
// only that end uses TLS.
const trustAdvice = "check that the address is its peer port, and that both have the same peer secret or certificates"

// closedWithoutAnswer reports whether a call got a connection, and no answer.
func closedWithoutAnswer(err error) bool {
	_, answered := errs.FromConnect(err)
	return err != nil && !answered && !errors.As(err, new(dialError)) && !errors.As(err, new(handshakeError))
}

// SendSnapshot sends a message of any size to the replica that it names.
func (n *Network) SendSnapshot(ctx context.Context, e *peerpb.Envelope) error {
	data, err := proto.Marshal(e)
	if err != nil {
		return err
	}
	return n.Query(ctx, stored.NodeOf(e.GetTo()), func(ctx context.Context, c *connect.Client) error {
		stream, err := peerpbconnect.NewLinkServiceClient(c).SendSnapshot(ctx)
		if err != nil {
			return err
		}
		for piece := range slices.Chunk(data, chunkBytes) {
			if stream.Send(&peerpb.Piece{Data: piece}) != nil {
				break // CloseAndReceive returns the cause.
			}
		}
		_, err = stream.CloseAndReceive()
		return err
	})
}

// translateCallError translates the error of a call into one of package errs.
func translateCallError(node uint64, err error, mutates bool) error {
	if answer, ok := errs.FromConnect(err); ok {
		return answer
	}
	if _, ours := errors.AsType[*errs.Error](err); ours || err == nil {
		return err
	}
	if dial, ok := errors.AsType[dialError](err); ok {
		return errs.Unavailable.New("cannot reach broker %d: %v", node, dial)
	}
	if failed, ok := errors.AsType[handshakeError](err); ok {
		return errs.InvalidRequest.New("broker %d and this one do not trust each other (%v); "+
			"give them the same peer secret, or certificates from one authority", node, failed)
	}
	if mutates {
		return errs.OutcomeUnknown.New("broker %d did not say whether it made the change: %v", node, err)
	}
	return errs.Unavailable.New("broker %d did not answer: %v", node, err)
}

// Either of these errors means that the request was never sent.
type (
	dialError      struct{ error }
	handshakeError struct{ error }
)

func (n *Network) newTransport() *http.Transport {
	t := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, HTTP2: http2Config(), DialContext: n.dial}
	t.Protocols.SetUnencryptedHTTP2(true) // If TLS is on, dial sets it up, and net/http does not see it.
	return t
}

// dial returns a connection that is closed when the Network closes.
func (n *Network) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, dialError{err}
	}
	conn := ownedConn{socket, context.AfterFunc(n.ctx, func() { _ = socket.Close() })}
	if n.TLS == nil {
		return conn, nil
	}
	config := n.TLS
	if config.GetConfigForClient != nil {
		config, _ = config.GetConfigForClient(nil)
	}
	config = config.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		if errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) {
			return nil, handshakeError{err}
		}
		return nil, dialError{err}
	}
	return opaqueConn{secure}, nil
}

type ownedConn struct {
	net.Conn
	stopWatching func() bool
}

func (c ownedConn) Close() error {
	c.stopWatching()
	return c.Conn.Close()
}

func (n *Network) clientAt(via *http.Transport, node uint64, address string) *connect.Client {
	return connect.NewClient(connecthttp.NewTransport(headerTransport{n, via, node}, "http://"+address,
		connecthttp.WithCompressors(), connecthttp.WithReadMaxBytes(wire.MaxMessageBytes)))
}

// A headerTransport adds the headers that identify the caller and the intended broker to each
// request.
type headerTransport struct {
	net  *Network
	via  *http.Transport
	node uint64
}

func (i headerTransport) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set(versionHeader, protocolVersion)
	req.Header.Set(levelHeader, strconv.Itoa(int(feature.Latest)))
	req.Header.Set(toHeader, strconv.FormatUint(i.node, 10))
	if m := i.net.membership.Load(); m != nil {
		req.Header.Set(clusterHeader, m.GetClusterId())
		req.Header.Set(fromHeader, strconv.FormatUint(m.GetRaftId(), 10))
	}
	if strings.HasPrefix(req.Header.Get("Content-Type"), streamType) {
		req.Body = wire.JoinPrefixes(req.Body)
	}
	return i.via.RoundTrip(req)
}
