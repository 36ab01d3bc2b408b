package server_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/replication/peer"
)

// A credential is a certificate and its key.
type credential struct {
	t *testing.T
	tls.Certificate
}

func newAuthority(t *testing.T) credential {
	return credential{t: t}.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	})
}

// sign signs a certificate with c, or with its own key if c is empty.
func (c credential) sign(template *x509.Certificate) credential {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(c.t)
	if c.Leaf == nil {
		c.Leaf, c.PrivateKey = template, key
	}
	der := must(x509.CreateCertificate(rand.Reader, template, c.Leaf, key.Public(), c.PrivateKey))(c.t)
	return credential{c.t, tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))(c.t)}}
}

func (c credential) issueUntil(name string, expiry time.Time) credential {
	return c.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: expiry})
}

func (c credential) issue(name string) credential {
	return c.issueUntil(name, time.Now().Add(time.Hour))
}

func (c credential) pem() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}))
}

// pemWithKey serves as both files of a pair, so that one write replaces the two.
func (c credential) pemWithKey() string {
	return c.pem() + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(c.PrivateKey))(c.t)}))
}

// trusted returns the settings of a client that trusts c, and shows a certificate whoever the broker asks for.
func (c credential) trusted(own ...credential) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(c.Leaf)
	if len(own) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own[0].Certificate, nil }
	}
	return config
}

func tempPEM(t *testing.T, text string) string {
	return saveFile(t, filepath.Join(t.TempDir(), "file.pem"), text)
}

// mutualTLS returns settings in which one authority signs the broker and its clients.
func mutualTLS(ca credential) Config {
	own := tempPEM(ca.t, ca.issue("broker").pemWithKey())
	return Config{TLSCertFile: own, TLSKeyFile: own, TLSClientCAFile: tempPEM(ca.t, ca.pem())}
}

func withPeersFrom(c Config, ca credential) Config {
	c.PeerCertFile, c.PeerCAFile = tempPEM(ca.t, ca.issue("peer").pemWithKey()), tempPEM(ca.t, ca.pem())
	c.PeerKeyFile = c.PeerCertFile
	return c
}

func TestWithOnlyAnAuthorityEachClientNeedsACertificate(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	cleartext := startGuarded(t, mutualTLS(ca))
	ann := cleartext.overTLS(ca.trusted(ca.issue("ann")))
	ann.topic("t", 1)
	ann.put("t", 0, "a")
	equal(t, "the principal", must(ann.whoAmI())(t), "cert:ann")
	http1 := ann.over(&http.Transport{TLSClientConfig: ca.trusted(ca.issue("ann"))})
	equal(t, "raw over HTTP/1.1", http1.fetchAll(&arusv1.FetchRequest{Topic: "t", Raw: true}), []string{"a"})

	nobody := cleartext.overTLS(ca.trusted())
	refused(t, second(nobody.whoAmI()), errs.Unauthenticated)
	equal(t, "health", nobody.statusOf("/healthz"), http.StatusOK)

	old := ca.trusted(ca.issue("ann"))
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	for name, v := range map[string]visitor{
		"cleartext":              cleartext,
		"TLS 1.1":                cleartext.overTLS(old),
		"another authority":      cleartext.overTLS(ca.trusted(newAuthority(t).issue("ann"))),
		"an expired certificate": cleartext.overTLS(ca.trusted(ca.issueUntil("ann", time.Now().Add(-time.Minute)))),
	} {
		if second(v.whoAmI()) == nil {
			t.Errorf("%s got in", name)
		}
	}
}

func TestWithRulesACertificateIsAPrincipalUntilItExpires(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	config := mutualTLS(ca)
	config.AuthFile = saveRules(t)
	v := startGuarded(t, config).as("")
	root := v.overTLS(ca.trusted(ca.issue("root")))
	root.topic("t", 1)
	refused(t, second(v.overTLS(ca.trusted(ca.issue("ann"))).whoAmI()), errs.Forbidden)
	equal(t, "with a token too", must(root.holding("own key").whoAmI())(t), "jwt:ann")
	equal(t, "with a token alone", must(v.overTLS(ca.trusted()).as(rootToken).whoAmI())(t), "token:root")
	refused(t, second(root.as("not-a-token-that-it-knows").whoAmI()), errs.Unauthenticated)

	shown, settings := make(chan credential, 2), ca.trusted()
	shown <- ca.issueUntil("root", time.Now().Add(4*time.Second))
	shown <- ca.issue("root")
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new((<-shown).Certificate), nil }
	renewing := v.overTLS(settings)
	s := renewing.open(reading(&arusv1.Source{Topic: "t"}))
	s.assigned()
	refused(t, s.ending(), errs.TokenExpired)
	renewing.eventually("the client got to show its next certificate", func() bool { return second(renewing.whoAmI()) == nil })
}

func TestCertificatesAreReloaded(t *testing.T) {
	t.Parallel()
	old, renewed := newAuthority(t), newAuthority(t)
	config := mutualTLS(old)
	v := startGuarded(t, config)
	connects := func(ca credential) bool { return second(v.overTLS(ca.trusted(ca.issue("ann"))).whoAmI()) == nil }
	connected := v.overTLS(old.trusted(old.issue("ann")))
	connected.topic("t", 1)
	s := connected.open(reading(&arusv1.Source{Topic: "t"}))

	saveFile(t, config.TLSCertFile, renewed.issue("with no key").pem())
	for v.log.count("cannot reload the TLS certificates") == 0 {
		equal(t, "the old ones work", connects(old), true)
		time.Sleep(reloadPoll)
	}
	equal(t, "the old ones work", connects(old), true)

	saveFile(t, config.TLSCertFile, renewed.issue("broker").pemWithKey())
	saveFile(t, config.TLSClientCAFile, old.pem()+renewed.pem())
	v.eventually("the new ones worked", func() bool { time.Sleep(reloadPoll); return connects(renewed) })
	current := v.overTLS(renewed.trusted(renewed.issue("bob")))
	v.eventually("a call got in", func() bool { return second(current.whoAmI()) == nil })
	lasting := current.open(reading(&arusv1.Source{Topic: "t"}))
	connected.put("t", 0, "a")
	equal(t, "on a connection from before", s.take(1), []string{"a"})

	saveFile(t, config.TLSClientCAFile, renewed.pem())
	refused(t, s.ending(), errs.TokenExpired)
	equal(t, "a call on a connection of the old authority got in", second(connected.whoAmI()) == nil, false)
	equal(t, "a client of the old authority got in", second(v.overTLS(renewed.trusted(old.issue("ann"))).whoAmI()) == nil, false)
	current.put("t", 0, "b")
	equal(t, "on a stream of the authority that stays", lasting.take(2), []string{"a", "b"})
}

// reloadPoll spaces out the handshakes that wait for a reload.
const reloadPoll = 100 * time.Millisecond

// answersAsPeer reports whether a broker's peer port gives any answer to a call. With no settings, it is in cleartext.
func (v visitor) answersAsPeer(settings *tls.Config, procedure string) bool {
	transport, config := cleartextHTTP2(), v.server.Config
	defer transport.CloseIdleConnections()
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		if settings == nil {
			return new(net.Dialer).DialContext(ctx, network, config.Peers[config.NodeID])
		}
		conn, err := (&tls.Dialer{Config: settings}).DialContext(ctx, network, config.Peers[config.NodeID])
		return struct{ net.Conn }{conn}, err
	}
	v.transport = transport
	return v.ask(http.MethodPost, procedure, strings.NewReader("{}")).err == nil
}

func TestOnlyBrokersReachThePeerServices(t *testing.T) {
	t.Parallel()
	const secret = "the-secret-of-the-peers"
	clients, peers := newAuthority(t), newAuthority(t)
	config := mutualTLS(clients)
	config.AuthFile, config.NodeID = saveRules(t), 1
	withSecret, withFiles := config, withPeersFrom(config, peers)
	withSecret.PeerSecret = secret
	internal := methodsOf("arus.peer")
	if len(internal) == 0 {
		t.Fatal("the peer protocol has no methods")
	}
	// One method stands for each service, since an untrusted caller is refused before it can name any.
	services := slices.CompactFunc(slices.Concat(internal, methodsOf("arus.v1")), func(a, b connect.Spec) bool { return path.Dir(a.Procedure) == path.Dir(b.Procedure) })
	for _, c := range []struct {
		config Config
		broker *tls.Config
	}{{withSecret, must(peer.SecretTLS(secret))(t)}, {withFiles, peers.trusted(peers.issue("peer"))}} {
		root := startGuardedCluster(t, 1, c.config)[0]
		untrusted := map[string]*tls.Config{"cleartext": nil}
		for name, own := range map[string]*tls.Certificate{
			"no certificate": {}, "a client's certificate": new(clients.issue("root").Certificate), "a namesake": new(newAuthority(t).issue("arus.peer").Certificate),
		} {
			untrusted[name] = c.broker.Clone()
			untrusted[name].GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
		}
		for _, spec := range services {
			equal(t, spec.Procedure+" answered a broker", root.answersAsPeer(c.broker, spec.Procedure), true)
			for name, settings := range untrusted { // Each has the root token as well.
				equal(t, spec.Procedure+" answered "+name, root.answersAsPeer(settings, spec.Procedure), false)
			}
		}
		client := root.overTLS(clients.trusted())
		for _, spec := range internal {
			equal(t, spec.Procedure+" on the clients' port", client.ask(http.MethodPost, spec.Procedure, strings.NewReader("{}")).status, http.StatusNotFound)
		}
	}
}

func TestPeerCertificatesAreReloaded(t *testing.T) {
	t.Parallel()
	clients, old, renewed := newAuthority(t), newAuthority(t), newAuthority(t)
	config := withPeersFrom(mutualTLS(clients), old)
	config.AuthFile = saveRules(t)
	brokers := startGuardedCluster(t, 2, config)
	first := brokers[0]
	admits := func(own, trusted credential) bool {
		time.Sleep(reloadPoll)
		return first.answersAsPeer(trusted.trusted(own.issue("peer")), "/")
	}

	saveFile(t, config.PeerCAFile, old.pem()+clients.pem())
	first.eventually("the clients' authority was turned down", func() bool {
		equal(t, "a client got in", admits(clients, old), false)
		return first.log.count("any client could pose as a broker") > 0
	})
	equal(t, "the old ones work", admits(old, old), true)

	saveFile(t, config.PeerCertFile, renewed.issue("peer").pemWithKey())
	saveFile(t, config.PeerCAFile, renewed.pem())
	first.eventually("the new ones worked", func() bool { return admits(renewed, renewed) })
	equal(t, "the old authority got in", admits(old, renewed), false)

	// A broker that starts now knows only the new ones, so the first has to dial with them too.
	second := brokers[1].server
	second.Stop()
	second.Start()
	second.AwaitReady()
}

func TestUnsafeOrIncompleteTLSIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	ca, rules, peers := newAuthority(t), saveRules(t), testbroker.ReservePeers(t, 1)
	good, junk := mutualTLS(ca), tempPEM(t, "junk")
	shared := withPeersFrom(good, ca)
	shared.AuthFile, shared.Peers = rules, peers
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{TLSCertFile: good.TLSCertFile}, "both a certificate and its key"},
		{Config{TLSClientCAFile: good.TLSClientCAFile}, "both a certificate and its key"},
		{Config{TLSCertFile: good.TLSCertFile, TLSKeyFile: mutualTLS(ca).TLSKeyFile}, "does not match"},
		{Config{TLSCertFile: junk, TLSKeyFile: good.TLSKeyFile}, junk},
		{Config{TLSCertFile: good.TLSCertFile, TLSKeyFile: good.TLSKeyFile, TLSClientCAFile: junk}, junk + " has no certificate"},
		{Config{AuthFile: junk + ".absent"}, "reading the access rules"},
		{Config{AuthFile: rules, Peers: peers}, "so brokers must too"},
		{shared, "any client could pose as a broker"},
	} {
		if _, err := startOn(t, simdisk.New(1), c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
