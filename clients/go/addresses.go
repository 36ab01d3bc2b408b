package arus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/secret"
)

const (
	// brokerRefreshInterval is how old the list of brokers may get while the client is in use.
	brokerRefreshInterval = 5 * time.Second
	// maxProbeBackoff is the longest wait between probes of an advertised address, which might never become reachable.
	maxProbeBackoff = 30 * time.Second
)

// A server is one of the client's addresses. Its unary calls share a connection.
type server struct {
	arusv1connect.BrokerServiceClient
	arusv1connect.AdminServiceClient

	client *Client
	addr   string
	// expected is the broker that advertised the address. It is nil for a configured address, which may lead to any
	// broker.
	expected *identity

	// Each has a stream of its own, so that a slow reply holds up no request.
	requests, replies callPipeline
}

// An identity names one broker of one cluster.
type identity struct {
	cluster string
	node    uint64
}

func identityOf(res *arusv1.MetadataResponse) identity {
	return identity{res.GetClusterId(), res.GetNodeId()}
}

func newServer(c *Client, addr string, expected *identity) *server {
	rpc := c.newRPCClient(caller{c.transport, &c.credentials}, addr)
	s := &server{
		BrokerServiceClient: arusv1connect.NewBrokerServiceClient(rpc),
		AdminServiceClient:  arusv1connect.NewAdminServiceClient(rpc),
		client:              c,
		addr:                addr,
		expected:            expected,
	}
	s.requests.server, s.replies.server = s, s
	return s
}

// verify checks that an advertised address leads to the broker that advertised it. Through a tunnel, for example,
// 127.0.0.1:7451 may be some other server. That can change at any time, so every use of such an address begins with
// verify.
func (s *server) verify(ctx context.Context, via arusv1connect.BrokerServiceClient) *Error {
	if s.expected == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	res, err := via.Metadata(ctx, &arusv1.MetadataRequest{})
	if err != nil {
		failure, _ := s.explain(err)
		if failure.Reason == ErrTokenExpired || failure.unsent { // These failures are the client's own, and not the other server's.
			return failure
		}
		return ErrUnavailable.errorf("%s", failure.Message) // Another server might have answered, so try the next address whatever the error was.
	}
	if identityOf(res) != *s.expected {
		return ErrUnavailable.errorf("broker %d advertises %s, but another broker answers there", s.expected.node, s.addr)
	}
	return nil
}

// avoid makes the address the last to be tried.
func (s *server) avoid() {
	b := &s.client.addresses
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := b.find(s.addr); i >= 0 {
		b.setOrder(slices.Concat(b.order[:i], b.order[i+1:], b.order[i:i+1]))
	}
}

// An addressBook has the configured addresses, and those that the brokers advertise. An advertised address is not used
// until a background probe has found its broker there. So an address that the client cannot reach delays nothing.
type addressBook struct {
	ignoreAdverts  bool
	loopbackOnly   bool        // use only loopback addresses, because the token is sent without TLS
	hasAlternative atomic.Bool // there is more than one address to try

	mu        sync.Mutex
	order     []*server // in the order to try them; replaced, and never changed in place
	adverts   map[uint64]*advert
	refreshed time.Time
}

// An advert is the address that a broker advertises.
type advert struct {
	*server
	verified  bool
	stopProbe context.CancelFunc // ends the probing
}

func (b *addressBook) inOrder() []*server {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.order
}

func (b *addressBook) setOrder(order []*server) {
	b.order = order
	b.hasAlternative.Store(len(order) > 1)
}

func (b *addressBook) find(addr string) int {
	return slices.IndexFunc(b.order, func(s *server) bool { return s.addr == addr })
}

// mayUse reports whether the client is allowed to probe an advertised address. Even a probe carries the token.
func (b *addressBook) mayUse(addr string) bool {
	if b.loopbackOnly && secret.CheckPlaintext(addr) != nil {
		return false
	}
	return validAddress(addr)
}

// of returns a broker's advertised address if a probe has verified it, and otherwise nil.
func (b *addressBook) of(node uint64) *server {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a := b.adverts[node]; a != nil && a.verified {
		return a.server
	}
	return nil
}

// updateAddresses updates the address book from a broker's list of brokers. It adds no address for that broker itself,
// since the client can already reach it.
func (c *Client) updateAddresses(res *arusv1.MetadataResponse) {
	b, from := &c.addresses, identityOf(res)
	if b.ignoreAdverts {
		return
	}
	listed := map[identity]string{}
	for _, broker := range res.GetBrokers() {
		if b.mayUse(broker.GetAddress()) {
			listed[identity{from.cluster, broker.GetNodeId()}] = broker.GetAddress()
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refreshed = time.Now()
	if from.cluster == "" {
		return // The broker has not joined its cluster yet.
	}
	for node, a := range b.adverts {
		if listed[*a.expected] != a.addr {
			a.stopProbe()
			delete(b.adverts, node)
			b.setOrder(slices.DeleteFunc(slices.Clone(b.order), func(s *server) bool { return s == a.server }))
		}
	}
	for id, addr := range listed {
		if id == from || b.adverts[id.node] != nil {
			continue
		}
		ctx, stopProbe := context.WithCancel(c.ctx)
		a := &advert{server: newServer(c, addr, &id), stopProbe: stopProbe}
		b.adverts[id.node] = a
		go c.probe(ctx, a)
	}
}

// probe tries an advertised address until its broker answers there, and then puts it to use.
func (c *Client) probe(ctx context.Context, a *advert) {
	for pause := (backoff{limit: maxProbeBackoff, waited: time.Second}); ; {
		l, failure := a.dial(ctx)
		if failure == nil {
			l.close()
			break
		}
		c.log.Debug("an advertised address is of no use for now", "error", failure)
		if !pause.wait(ctx) {
			return
		}
	}
	b := &c.addresses
	b.mu.Lock()
	defer b.mu.Unlock()
	a.verified = true
	if ctx.Err() == nil && b.find(a.addr) < 0 {
		b.setOrder(append(slices.Clip(b.order), a.server))
	}
}

// askForBrokers fetches the list of brokers through via, and updates the address book. It returns the node id of the
// broker that answered.
func (c *Client) askForBrokers(ctx context.Context, via arusv1connect.BrokerServiceClient) (node uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, brokerRefreshInterval)
	defer cancel()
	res, err := via.Metadata(ctx, &arusv1.MetadataRequest{})
	if err == nil {
		c.updateAddresses(res)
	}
	return res.GetNodeId(), err
}

// refreshBrokersIfDue refreshes the list of brokers in the background, if the list is old. Unary calls use it, since a
// client with no stream has nothing else that refreshes the list.
func (s *server) refreshBrokersIfDue() {
	b := &s.client.addresses
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ignoreAdverts && time.Since(b.refreshed) > brokerRefreshInterval {
		b.refreshed = time.Now()
		go func() { _, _ = s.client.askForBrokers(s.client.ctx, s.BrokerServiceClient) }() // A later call asks again.
	}
}

// keepBrokersFresh refreshes the list of brokers until the link closes. After each refresh it calls reached with the id
// of the broker that answered. It asks over the link's own connection, so that broker is the one that serves the
// stream, even behind a load balancer.
func (l *link) keepBrokersFresh(reached func(node uint64)) {
	c := l.server.client
	if c.addresses.ignoreAdverts {
		return
	}
	for pause := (backoff{limit: brokerRefreshInterval}); ; {
		wait := brokerRefreshInterval
		if node, err := c.askForBrokers(l.ctx, l.unary()); err == nil {
			reached(node)
		} else {
			wait = pause.next()
		}
		if !ctxtime.Sleep(l.ctx, wait) {
			return
		}
	}
}
