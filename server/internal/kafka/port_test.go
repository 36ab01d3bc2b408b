package kafka_test

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/server"
)

// A certificateAuthority signs the certificates of a broker and its clients.
type certificateAuthority struct {
	t testing.TB
	tls.Certificate
}

func newCertificateAuthority(t testing.TB) certificateAuthority {
	ca := certificateAuthority{t: t}
	ca.Certificate = ca.sign(&x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true})
	return ca
}

// sign signs a certificate, with its own key if the authority has none yet.
func (ca certificateAuthority) sign(template *x509.Certificate) tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(ca.t)
	template.NotAfter = time.Now().Add(time.Hour)
	if ca.Leaf == nil {
		ca.Leaf, ca.PrivateKey = template, key
	}
	der := must(x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey))(ca.t)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))(ca.t)}
}

func (ca certificateAuthority) issue(name string) tls.Certificate {
	return ca.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}}})
}

// client returns the settings of a client that trusts the authority, and has a certificate unless name is empty.
func (ca certificateAuthority) client(name string) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(ca.Leaf)
	if name != "" {
		config.Certificates = []tls.Certificate{ca.issue(name)}
	}
	return config
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// startWithTLS starts a broker whose clients may have certificates. authFile may be empty.
func startWithTLS(t *testing.T, ca certificateAuthority, authFile string) watchedBroker {
	dir, own := t.TempDir(), ca.issue("broker")
	key := must(x509.MarshalPKCS8PrivateKey(own.PrivateKey))(t)
	pair := replaceFile(t, filepath.Join(dir, "broker.pem"), pemOf("CERTIFICATE", own.Leaf.Raw)+pemOf("PRIVATE KEY", key))
	authorities := replaceFile(t, filepath.Join(dir, "ca.pem"), pemOf("CERTIFICATE", ca.Leaf.Raw))
	b := startLogged(t, server.Config{TLSCertFile: pair, TLSKeyFile: pair, TLSClientCAFile: authorities, AuthFile: authFile})
	b.connectAdmin(arus.Config{TLS: ca.client("root")})
	return b
}

func (b watchedBroker) dialTLS(config *tls.Config) *wire {
	b.t.Helper()
	return newWire(b.t, must(tls.Dial("tcp", b.Config.Listen, config))(b.t))
}

// askWhoAmI makes a Connect call over HTTP/1.1, and returns the response's body.
func askWhoAmI(t testing.TB, conn net.Conn) string {
	t.Helper()
	req := must(http.NewRequest(http.MethodPost, "http://127.0.0.1/arus.v1.BrokerService/Metadata", strings.NewReader("{}")))(t)
	req.Header.Set("Content-Type", "application/json")
	must(0, req.Write(conn))(t)
	res, err := http.ReadResponse(bufio.NewReader(conn), req)
	must(0, err)(t)
	defer res.Body.Close()
	return string(must(io.ReadAll(res.Body))(t))
}

func expectText(t testing.TB, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("%s: got %q, want it to have %q", what, got, want)
	}
}

// A dribbler writes one byte at a time.
type dribbler struct{ net.Conn }

func (d dribbler) Write(p []byte) (n int, err error) {
	for ; n < len(p) && err == nil; n++ {
		_, err = d.Conn.Write(p[n : n+1])
	}
	return n, err
}

func TestOnePortServesBothProtocols(t *testing.T) {
	t.Parallel()
	b := startWatched(t, server.Config{}) // Its native client uses HTTP/2.
	silent := b.dial()
	newWire(t, dribbler{b.dial().Conn}).expectServed("Kafka")
	expectText(t, "HTTP/1.1", askWhoAmI(t, dribbler{b.dial().Conn}), "clusterId")
	b.Stop()
	silent.expectHangUp("a connection that never showed its protocol")
}

func TestOnePortServesBothProtocolsWithTLS(t *testing.T) {
	t.Parallel()
	ca := newCertificateAuthority(t)
	b := startWithTLS(t, ca, "") // Its native client negotiates HTTP/2.
	b.dialTLS(ca.client("ann")).expectServed("Kafka")
	for _, protocols := range [][]string{nil, {"http/1.1"}} {
		config := ca.client("ann")
		config.NextProtos = protocols
		expectText(t, fmt.Sprint("HTTP/1.1 with the ALPN ", protocols), askWhoAmI(t, b.dialTLS(config)), "cert:ann")
	}
	b.dialTLS(ca.client("")).expectRefused("no certificate", fetchRequest("t", 0))
	b.awaitLogged("takes only clients with a certificate")
	b.dial().expectRefused("cleartext", &kmsg.ApiVersionsRequest{})
	b.awaitLogged("does not look like a TLS handshake")
}

func TestKafkasProtocolCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	w := startWatched(t, server.Config{NoKafka: true}).dial()
	w.send(&kmsg.ApiVersionsRequest{})
	must(w.Write([]byte("\r\n")))(t)
	expectText(t, "the answer", string(must(io.ReadAll(w))(t)), "HTTP/1.1 400")

	err := testbroker.New(t, server.Config{NoKafka: true, KafkaAdvertise: "broker.example:9092"}).TryStart()
	expectText(t, "with an address for Kafka's clients", fmt.Sprint(err), "their protocol is turned off")
}

func TestTooNewAnAPIVersionsIsToldWhichToUse(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 1))
	w.send(&kmsg.ApiVersionsRequest{Version: 99, ClientSoftwareName: "of a later form"})
	res := must(w.receive(&kmsg.ApiVersionsRequest{Version: 0}))(t).(*kmsg.ApiVersionsResponse)
	expectCode(t, "the answer", res.ErrorCode, kerr.UnsupportedVersion)
	equal(t, "its key", res.ApiKeys[0].ApiKey, int16(kmsg.ApiVersions))
	again := &kmsg.ApiVersionsRequest{Version: res.ApiKeys[0].MaxVersion, ClientSoftwareName: "test", ClientSoftwareVersion: "1"}
	expectCode(t, "the second try", call[*kmsg.ApiVersionsResponse](w, again).ErrorCode, nil)
}

// The upgrade test has brokers of the earlier release. A cluster that is not founded yet is below the level too.
func TestAClusterBelowTheFeatureLevelLogsWhyItRefuses(t *testing.T) {
	t.Parallel()
	log := new(brokerLog)
	b := testbroker.NewCluster(t, 3, server.Config{Logger: log.logger()})[0]
	b.Start()
	dial(t, b).expectRefused("Metadata", &kmsg.MetadataRequest{})
	expectText(t, "the log", log.take(), "Kafka's protocol needs feature level 2")
}

// advertisedOn returns the brokers' addresses, as a client on that connection is told them.
func advertisedOn(w *wire) (addresses []string) {
	w.t.Helper()
	for _, b := range call[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12}).Brokers {
		addresses = append(addresses, net.JoinHostPort(b.Host, fmt.Sprint(b.Port)))
	}
	return addresses
}

// roundTripThrough has a stock client that knows one address write to each of 3 partitions of "t". It then reads all
// that they have, which must be total records.
func roundTripThrough(t *testing.T, address string, total int) {
	t.Helper()
	client := must(kgo.NewClient(kgo.SeedBrokers(address), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.ConsumeTopics("t"), kgo.RecordPartitioner(kgo.ManualPartitioner())))(t)
	defer client.Close()
	for partition := range int32(3) {
		must(0, client.ProduceSync(patient(t), &kgo.Record{Topic: "t", Partition: partition}).FirstErr())(t)
	}
	poll(t, client, total)
}

// startOnWildcards starts brokers that listen on every address. Each one's Config.Listen is then its address on loopback.
func startOnWildcards(t *testing.T, brokers ...*testbroker.Broker) {
	for _, b := range brokers {
		loopback := b.Config.Listen
		b.Config.Listen = strings.Replace(loopback, "127.0.0.1", "0.0.0.0", 1)
		b.Start()
		b.Config.Listen = loopback
	}
	for _, b := range brokers {
		b.AwaitReady()
	}
	createTopic(t, brokers[0], "t", 3)
}

func TestABrokerOnAWildcardGivesTheAddressThatWasDialled(t *testing.T) {
	t.Parallel()
	for name, brokers := range map[string]func(*testing.T) []*testbroker.Broker{
		"alone": func(t *testing.T) []*testbroker.Broker {
			return []*testbroker.Broker{testbroker.New(t, server.Config{})}
		},
		"in a cluster": func(t *testing.T) []*testbroker.Broker { return testbroker.NewCluster(t, 3, server.Config{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokers := brokers(t)
			startOnWildcards(t, brokers...)
			for i, b := range brokers {
				equal(t, "the brokers", advertisedOn(dial(t, b)), []string{b.Config.Listen})
				roundTripThrough(t, b.Config.Listen, 3*(i+1))
			}
		})
	}
}

// startBalancer passes each connection to an address on to the next of some brokers that takes it.
func startBalancer(t *testing.T, address string, brokers ...*testbroker.Broker) {
	socket := must(testport.Claim(func() (net.Listener, error) { return net.Listen("tcp", address) }))(t)
	var backends []string
	for _, b := range brokers {
		backends = append(backends, b.Config.Listen)
	}
	var tasks sync.WaitGroup
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	tasks.Go(func() {
		for turn := 0; ; turn++ {
			client, err := socket.Accept()
			if err != nil {
				return
			}
			backend, err := net.Dial("tcp", backends[turn%len(backends)])
			if err != nil {
				_ = client.Close()
				continue
			}
			tasks.Go(func() { relay(client, backend) })
			tasks.Go(func() { relay(backend, client) })
		}
	})
	t.Cleanup(func() {
		_ = socket.Close()
		tasks.Wait()
	})
}

func TestAMappedPortNeedsOnlyItsAddress(t *testing.T) {
	t.Parallel()
	outside := testport.Reserve(t)
	b := testbroker.New(t, server.Config{KafkaAdvertise: outside})
	startOnWildcards(t, b)
	startBalancer(t, outside, b)
	equal(t, "the brokers", advertisedOn(newWire(t, must(net.Dial("tcp", outside))(t))), []string{outside})
	roundTripThrough(t, outside, 3)
}

func TestOneLoadBalancerServesAClusterWhileABrokerIsDown(t *testing.T) {
	t.Parallel()
	outside := testport.Reserve(t)
	brokers := testbroker.StartCluster(t, 3, server.Config{KafkaAdvertise: outside})
	createTopic(t, brokers[0], "t", 3)
	startBalancer(t, outside, brokers...)
	for range brokers {
		w := newWire(t, must(net.Dial("tcp", outside))(t))
		eventually(t, "each broker was at the balancer's address", func() bool {
			return strings.Join(advertisedOn(w), " ") == strings.Join([]string{outside, outside, outside}, " ")
		})
	}
	roundTripThrough(t, outside, 3)
	brokers[1].Stop()
	roundTripThrough(t, outside, 6)
}
