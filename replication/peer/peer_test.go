package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"go.uber.org/goleak"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// An end is a network that listens, and what has come to it.
type end struct {
	*Network
	address      string
	received     chan *peerpb.Envelope
	expulsion    chan error
	clusterLevel atomic.Uint32
}

func (e *end) Receive(m *peerpb.Envelope)            { e.received <- m }
func (e *end) ReceivePage(*peerpb.Envelope) error    { return errors.New("no test sends a page") }
func (e *end) OldCopy(cause error)                   { e.Expelled(cause) }
func (e *end) Own() *stored.BootChain                { return nil }
func (e *end) Check(uint64, *stored.BootChain) error { return nil }
func (e *end) PeerChanged(uint64)                    {}
func (e *end) Expelled(cause error) {
	select {
	case e.expulsion <- cause:
	default:
	}
}

func listen(t *testing.T, node uint64, cluster string, trust *tls.Config) *end {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	e := &end{address: socket.Addr().String(), received: make(chan *peerpb.Envelope, 1), expulsion: make(chan error, 1)}
	e.Network = New(Options{
		Node: node, Addresses: map[uint64]string{node: e.address}, TLS: trust, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Boots: e, ClusterLevel: func() feature.Level { return feature.FromField(e.clusterLevel.Load()) },
	})
	e.Serve(socket, func(*connect.Server) {})
	e.Enter(&stored.Identity{NodeId: node, ClusterId: cluster, RaftId: stored.RaftID(1, node)}, e)
	t.Cleanup(e.Close)
	return e
}

func (e *end) entry() *stored.Broker {
	return &stored.Broker{NodeId: e.Node, Token: "token", RaftId: stored.RaftID(1, e.Node), PeerAddress: e.address}
}

// probe makes a call that only a member may, to the broker with this id at to's address.
func (e *end) probe(node uint64, to *end) error {
	return e.Probe(context.Background(), node, to.address, func(ctx context.Context, c *connect.Client) error {
		stream, err := peerpbconnect.NewLinkServiceClient(c).SendSnapshot(ctx)
		if err == nil {
			_, err = stream.CloseAndReceive()
		}
		return err
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// certify returns an authority's file, and a function that gives files of a certificate from it.
func certify(t *testing.T) (caFile string, issue func(host string, uses ...x509.ExtKeyUsage) (certFile, keyFile string)) {
	write := func(kind string, der []byte) string {
		name := filepath.Join(t.TempDir(), "file.pem")
		must(0, os.WriteFile(name, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))(t)
		return name
	}
	caPublic, caKey, _ := ed25519.GenerateKey(nil)
	ca := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	caFile = write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, ca, ca, caPublic, caKey))(t))
	return caFile, func(host string, uses ...x509.ExtKeyUsage) (string, string) {
		public, key, _ := ed25519.GenerateKey(nil)
		leaf := &x509.Certificate{SerialNumber: big.NewInt(2), NotAfter: ca.NotAfter, IPAddresses: []net.IP{net.ParseIP(host)}, ExtKeyUsage: uses}
		return write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, leaf, ca, public, caKey))(t)),
			write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))(t))
	}
}

func TestOnlyATrustedMemberOfTheClusterIsServed(t *testing.T) {
	secret, other := must(SecretTLS("sixteen bytes or more"))(t), must(SecretTLS("another sixteen bytes"))(t)
	caFile, issue := certify(t)
	files := func(caFile string, issue func(string, ...x509.ExtKeyUsage) (string, string), host string) *tls.Config {
		certFile, keyFile := issue(host)
		return must(FileTLS(os.ReadFile, certFile, keyFile, caFile))(t)
	}
	otherCAFile, otherIssue := certify(t)
	ours, untrusted := files(caFile, issue, "127.0.0.1"), files(otherCAFile, otherIssue, "127.0.0.1")
	trusting := untrusted.Clone() // It has no quarrel with the server, so only the server can refuse.
	trusting.RootCAs = ours.RootCAs

	for name, c := range map[string]struct {
		server, client *tls.Config
		cluster        string
		node           uint64
		want           string
	}{
		"cleartext":              {nil, nil, "c", 1, "<nil>"},
		"the same secret":        {secret, must(SecretTLS("sixteen bytes or more"))(t), "c", 1, "<nil>"},
		"the same authority":     {ours, files(caFile, issue, "127.0.0.1"), "c", 1, "<nil>"},
		"another secret":         {secret, other, "c", 1, "do not trust each other"},
		"no secret":              {secret, nil, "c", 1, "the same peer secret"},
		"another authority":      {ours, trusting, "c", 1, "the same peer secret or certificates"},
		"another host's name":    {files(caFile, issue, "127.0.0.9"), ours, "c", 1, "do not trust each other"},
		"another cluster":        {nil, nil, "d", 1, "belongs to cluster c"},
		"the address of another": {nil, nil, "c", 3, "is that of broker 1"},
	} {
		t.Run(name, func(t *testing.T) {
			server := listen(t, 1, "c", c.server)
			got := fmt.Sprint(listen(t, 2, c.cluster, c.client).probe(c.node, server))
			if served := len(server.received) == 1; !strings.Contains(got, c.want) || served != (c.want == "<nil>") {
				t.Fatalf("got %s, served: %v; want %q", got, served, c.want)
			}
		})
	}

	certFile, keyFile := issue("127.0.0.1", x509.ExtKeyUsageServerAuth)
	if _, err := FileTLS(os.ReadFile, certFile, keyFile, caFile); !strings.Contains(fmt.Sprint(err), "both ends") {
		t.Errorf("a certificate for servers alone: %v", err)
	}
}

func TestALinkCarriesMessagesUntilItsSenderIsGivenUp(t *testing.T) {
	a, b := listen(t, 1, "c", nil), listen(t, 2, "c", nil)
	a.SetBrokers([]*stored.Broker{b.entry()}) // b knows nobody, and learns the address from a.
	eventually(t, "they hear each other", func() bool { return a.Live(2) && b.Live(1) })

	large := &peerpb.Envelope{To: stored.RaftID(1, 2), Message: make([]byte, 30<<20)} // Over the limit of a message.
	must(0, a.SendSnapshot(t.Context(), large))(t)
	if got := len((<-b.received).GetMessage()); got != len(large.GetMessage()) {
		t.Fatalf("the snapshot came with %d bytes", got)
	}
	if !b.Send(&peerpb.Envelope{To: stored.RaftID(1, 1), Log: "x"}, false) || (<-a.received).GetLog() != "x" {
		t.Fatal("the message did not come")
	}

	successor := b.entry()
	successor.RaftId = stored.RaftID(2, 2)
	a.SetBrokers([]*stored.Broker{successor})
	if err := <-b.expulsion; !strings.Contains(err.Error(), "given up this data folder") {
		t.Fatal(err)
	}
	eventually(t, "it is no longer heard", func() bool { return !a.Live(2) })
}
