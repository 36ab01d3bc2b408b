package integration

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	"github.com/arusmq/arus/server"
)

func TestEachTLSMistakeIsNamed(t *testing.T) {
	t.Parallel()
	own, untrusted := newCertificate(t, "broker", time.Hour), newCertificate(t, "stranger", time.Hour)
	good, expired := newCertificate(t, "good", time.Hour), newCertificate(t, "expired", -time.Hour)
	unfit := newCertificate(t, "unfit", time.Hour, x509.ExtKeyUsageServerAuth)
	secure, plain := arustest.Start(t, own.serve, admit(t, good, expired, unfit)).Addr(), arustest.Start(t).Addr()
	misnamed := own.trusted(good)
	misnamed.ServerName = "other.example"
	for _, c := range []struct {
		addr   string
		tls    *tls.Config
		reason arus.Reason
		words  string
	}{
		{secure, nil, arus.ErrUnavailable, "speaks only TLS; use https://" + secure},
		{"https://" + plain, nil, arus.ErrUnavailable, "does not speak TLS"},
		{"https://" + secure, nil, arus.ErrUnavailable, "cannot verify the certificate"},
		{secure, untrusted.trusted(good), arus.ErrUnavailable, "unknown authority"},
		{secure, misnamed, arus.ErrUnavailable, "other.example"},
		{secure, own.trusted(), arus.ErrUnauthenticated, "only clients with a certificate"},
		{secure, own.trusted(untrusted), arus.ErrUnauthenticated, "will not take the client certificate"},
		{secure, own.trusted(unfit), arus.ErrUnauthenticated, "refused the client certificate"},
		{secure, own.trusted(expired), arus.ErrTokenExpired, "client certificate expired"},
	} {
		for _, err := range constructors(bounded(t), configuredClient(t, arus.Config{Servers: []string{c.addr}, TLS: c.tls}), "t") {
			wantRefusal(t, err, c.reason, c.words)
		}
	}
	res, err := configuredClient(t, arus.Config{Servers: []string{"https://" + secure + "/"}, TLS: own.trusted(untrusted, good)}).Admin().Metadata(bounded(t), "")
	check(t, err)
	wantEqual(t, []string{res.GetPrincipal()}, "cert:good")

	_, err = arus.NewClient(arus.Config{Servers: []string{"https://" + secure, "http://" + plain}})
	wantRefusal(t, err, arus.ErrInvalidRequest, "use https for all")
	createTopic(t, newClient(t, "http://"+plain), "t", 1)
}

func TestARenewedCertificateIsTakenUp(t *testing.T) {
	t.Parallel()
	own, fresh := newCertificate(t, "broker", time.Hour), newCertificate(t, "app", time.Hour)
	old := newCertificate(t, "app", 2*time.Second)
	broker := arustest.Start(t, own.serve, admit(t, old, fresh))
	config := own.trusted()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if time.Now().Before(old.Leaf.NotAfter) {
			return &old.Certificate, nil
		}
		return &fresh.Certificate, nil
	}
	client, seen := configuredClient(t, arus.Config{Servers: []string{broker.Addr()}, TLS: config}), new(collector[int])
	fill(t, client, 0, 0, 2)
	newConsumer(t, client, member(), collect(seen))

	time.Sleep(time.Until(old.Leaf.NotAfter))
	fill(t, client, 0, 2, 4)
	wantEqual(t, seen.await(t, 4), 0, 1, 2, 3)
}

func TestLeadersAreReachedWithTheSameTLSAndToken(t *testing.T) {
	t.Parallel()
	own, rules := newCertificate(t, "broker", time.Hour), writeRules(t, t.TempDir(), "t")
	r := &proxiedCluster{fronts: map[uint64]*proxy{1: startProxy(t, ""), 2: startProxy(t, ""), 3: startProxy(t, "")}}
	r.Cluster = arustest.StartCluster(t, 3, func(c *server.Config) {
		c.Advertise, c.AuthFile, c.PeerSecret = r.fronts[c.NodeID].addr(), rules, issuerSecret
		if c.NodeID != 3 { // It would take the token in the clear, if the client sent it so.
			own.serve(c)
		}
	})
	for node, front := range r.fronts {
		front.setTarget(r.broker(node).Addr())
	}
	r.entry = startProxy(t, r.broker(1).Addr())
	r.aside = configuredClient(t, arus.Config{
		Servers: []string{r.broker(1).Addr()}, ServersOnly: true, TLS: own.trusted(), Token: arus.StaticToken(sign("ops", time.Hour)),
	})
	createTopic(t, r.aside, "t", rigPartitions)
	client := configuredClient(t, arus.Config{Servers: []string{"https://" + r.entry.addr()}, TLS: own.trusted(), Token: shortLivedToken})
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})

	r.awaitWay(t, p, r.ledBy(t, 2), r.fronts[2])
	dialled := r.fronts[2].dialled.Load()
	eventually(t, "the direct stream has outlived a token", func() bool {
		return r.proxyUsedFor(t, p, r.ledBy(t, 2)) == r.fronts[2] && r.fronts[2].dialled.Load() > dialled
	})
	eventually(t, "the cleartext address has been probed twice", func() bool { return r.fronts[3].dialled.Load() >= 2 })
	r.awaitWay(t, p, r.ledBy(t, 3), r.entry)
}
