package integration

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
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	"github.com/arusmq/arus/server"
)

const (
	issuerSecret = "0123456789abcdef0123456789abcdef"
	appToken     = "a-static-token-of-app"
)

// save replaces a file in one step.
func save(t testing.TB, path, text string) string {
	t.Helper()
	check(t, os.WriteFile(path+".new", []byte(text), 0o600))
	check(t, os.Rename(path+".new", path))
	return path
}

// A guard is a broker that takes JWTs. The subject "ops" may do anything, and "app" use the groups and some topics.
type guard struct {
	*arustest.Broker
	dir string
	ops *arus.Client
}

func startGuard(t *testing.T, topics string) *guard {
	g := &guard{dir: t.TempDir()}
	rules := writeRules(t, g.dir, topics)
	g.Broker = arustest.Start(t, func(c *server.Config) { c.AuthFile = rules })
	g.ops = g.client(t, arus.StaticToken(sign("ops", time.Hour)))
	return g
}

func writeRules(t testing.TB, dir, topics string) string {
	save(t, filepath.Join(dir, "secret"), issuerSecret)
	save(t, filepath.Join(dir, "token"), appToken)
	return save(t, filepath.Join(dir, "access.yaml"), `
tokens: [{name: app, file: token, expires: 2999-01-01}]
issuers: [{issuer: login, audience: arus, secret-file: secret}]
grants:
  - {to: ["jwt:ops"], allow: [admin, produce, consume], topics: ["*"], groups: ["*"]}
  - {to: ["jwt:app", "token:app"], allow: [produce, consume], groups: ["*"], topics: [`+topics+`]}
`)
}

func (g *guard) client(t testing.TB, token arus.TokenSource) *arus.Client {
	return configuredClient(t, arus.Config{Servers: []string{g.Addr()}, Token: token})
}

// sign returns a JWT. Its expiry is rounded down to a second.
func sign(subject string, life time.Duration) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(issuerSecret)}, nil)
	if err != nil {
		panic(err)
	}
	claims := jwt.Claims{Issuer: "login", Audience: jwt.Audience{"arus"}, Subject: subject, Expiry: jwt.NewNumericDate(time.Now().Add(life))}
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	if err != nil {
		panic(err)
	}
	return token
}

// shortLivedToken gives tokens of "app" that expire within a second.
func shortLivedToken(context.Context) (string, error) { return sign("app", time.Second), nil }

// A certificate is for 127.0.0.1, and is its own authority.
type certificate struct {
	tls.Certificate
	certFile, keyFile string
}

func newCertificate(t testing.TB, name string, life time.Duration, uses ...x509.ExtKeyUsage) certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(life), ExtKeyUsage: uses,
	}
	public, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	dir := t.TempDir()
	c := certificate{
		certFile: save(t, filepath.Join(dir, "cert"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: public}))),
		keyFile:  save(t, filepath.Join(dir, "key"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))),
	}
	c.Certificate, err = tls.LoadX509KeyPair(c.certFile, c.keyFile)
	check(t, err)
	return c
}

// serve has a broker show the certificate.
func (c certificate) serve(config *server.Config) {
	config.TLSCertFile, config.TLSKeyFile = c.certFile, c.keyFile
}

// trusted returns the settings of a client that trusts the certificate, and has its own.
func (c certificate) trusted(own ...certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(c.Leaf)
	for _, o := range own {
		config.Certificates = append(config.Certificates, o.Certificate)
	}
	return config
}

// admit has a broker take only clients with these certificates.
func admit(t testing.TB, clients ...certificate) func(*server.Config) {
	var all []byte
	for _, c := range clients {
		all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw})...)
	}
	path := save(t, filepath.Join(t.TempDir(), "clients"), string(all))
	return func(config *server.Config) { config.TLSClientCAFile = path }
}

// wantRefusal checks that an error did nothing, did not wait for a context, and says why.
func wantRefusal(t testing.TB, err error, reason arus.Reason, words string) {
	t.Helper()
	wantError(t, err, reason, false)
	if !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "deadline") {
		t.Fatalf("got the error %q; want one that says %q", err, words)
	}
}
