package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/arusmq/arus/internal/errs"
)

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func publicPEM(key crypto.Signer) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key.Public()))}))
}

func TestAJWTsClaimsAreChecked(t *testing.T) {
	a := must(open(t, someRule+`
issuers:
  - {issuer: login, audience: arus, secret-file: secret}
  - {name: staff, issuer: office, audience: arus, secret-file: office, principal-claim: user.email}
`, "office", aSecret+"-office"))
	in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
	for name, c := range map[string]struct {
		changes claims
		want    any
	}{
		"good":                   {nil, "jwt:ann"},
		"one of some audiences":  {claims{"aud": []string{"shop", "arus"}}, "jwt:ann"},
		"a clock a little ahead": {claims{"nbf": in(30 * time.Second)}, "jwt:ann"},
		"not good yet":           {claims{"nbf": in(time.Hour)}, errs.Unauthenticated},
		"another audience":       {claims{"aud": "arus2"}, errs.Unauthenticated},
		"no audience":            {claims{"aud": nil}, errs.Unauthenticated},
		"an unknown issuer":      {claims{"iss": "login/"}, errs.Unauthenticated},
		"no issuer":              {claims{"iss": nil}, errs.Unauthenticated},
		"another issuer's name":  {claims{"iss": "office", "user": claims{"email": "a@b"}}, errs.Unauthenticated},
		"no expiry":              {claims{"exp": nil}, errs.Unauthenticated},
		"an expiry in words":     {claims{"exp": "never"}, errs.Unauthenticated},
		"an expiry of 0":         {claims{"exp": 0}, errs.TokenExpired},
		"an expiry in year 1":    {claims{"exp": time.Time{}.Unix()}, errs.TokenExpired},
		"just expired":           {claims{"exp": in(0)}, errs.TokenExpired},
		"no subject":             {claims{"sub": nil}, errs.Unauthenticated},
		"a principal of its own": {claims{"principal": "root"}, "jwt:ann"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, a, signHMAC(c.changes), c.want) })
	}
	expect(t, a, sign(jose.HS256, []byte(aSecret+"-office"), claims{"iss": "office", "user": claims{"email": "a@b"}}), "staff:a@b")
}

func TestAJWTsSignatureIsChecked(t *testing.T) {
	ec, rs, ed := newKey(), must(rsa.GenerateKey(rand.Reader, 2048)), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	keys := publicPEM(ec) + publicPEM(rs) + publicPEM(ed)
	a := must(open(t, someRule+"issuers: [{issuer: login, audience: arus, key-file: keys}]", "keys", keys))
	for algorithm, key := range map[jose.SignatureAlgorithm]any{jose.ES256: ec, jose.RS256: rs, jose.PS512: rs, jose.EdDSA: ed} {
		expect(t, a, sign(algorithm, key, nil), "jwt:ann")
	}
	good, other := strings.Split(sign(jose.ES256, ec, nil), "."), strings.Split(sign(jose.ES256, ec, claims{"sub": "root"}), ".")
	unknownKey := newKey()
	embedding := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: unknownKey}, &jose.SignerOptions{EmbedJWK: true}))
	for name, token := range map[string]string{
		"another key":                 sign(jose.ES256, unknownKey, nil),
		"another key, and expired":    sign(jose.ES256, unknownKey, claims{"exp": 1}),
		"a key of its own":            must(must(embedding.Sign(must(base64.RawURLEncoding.DecodeString(good[1])))).CompactSerialize()),
		"other claims":                good[0] + "." + other[1] + "." + good[2],
		"no signature":                good[0] + "." + good[1] + ".",
		"the algorithm none":          base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".",
		"the file as a secret":        sign(jose.HS256, []byte(keys), nil),
		"a key's PEM as a secret":     sign(jose.HS256, []byte(publicPEM(rs)), nil),
		"an Ed25519 key as a secret":  sign(jose.HS256, []byte(ed.Public().(ed25519.PublicKey)), nil),
		"the broker's token as a key": signHMAC(nil),
	} {
		t.Run(name, func(t *testing.T) { expect(t, a, token, errs.Unauthenticated) })
	}
}

// A testProvider is an OpenID Connect provider on loopback, and an authority that trusts it.
type testProvider struct {
	*Authority
	url string

	mu        sync.Mutex
	discovery claims
	keys      []any
	status    int
	asked     int
}

func startProvider(t *testing.T, keys ...any) *testProvider {
	p := &testProvider{keys: keys, status: http.StatusOK}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		document := claims{"keys": p.keys}
		if r.URL.Path == "/.well-known/openid-configuration" {
			document, p.asked = p.discovery, p.asked+1
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(p.status)
		_ = json.NewEncoder(w).Encode(document)
	}))
	t.Cleanup(server.Close)
	p.url, p.discovery = server.URL, claims{"issuer": server.URL, "jwks_uri": server.URL + "/keys"}
	p.Authority = must(open(t, someRule+"issuers: [{audience: arus, issuer: '"+p.url+"'}]"))
	return p
}

// after changes the provider, and has the broker feel that some time has passed.
func (p *testProvider) after(d time.Duration, change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	known := p.providers[p.url]
	known.tried, known.fetched = known.tried.Add(-d), known.fetched.Add(-d)
}

func (p *testProvider) sign(key jose.JSONWebKey) string {
	return sign(jose.ES256, key, claims{"iss": p.url})
}

func TestAProvidersKeysAreFollowed(t *testing.T) {
	first, next := jose.JSONWebKey{Key: newKey(), KeyID: "1"}, jose.JSONWebKey{Key: newKey(), KeyID: "2"}
	p := startProvider(t, claims{"kty": "of the future"}, first.Public())
	p.after(0, func() { p.status = http.StatusBadGateway })
	expect(t, p.Authority, p.sign(first), errs.Unavailable)

	p.after(fetchPause, func() { p.status = http.StatusOK })
	expect(t, p.Authority, p.sign(first), "jwt:ann")
	expect(t, p.Authority, p.sign(jose.JSONWebKey{Key: first.Key}), "jwt:ann")
	expect(t, p.Authority, p.sign(jose.JSONWebKey{Key: next.Key, KeyID: first.KeyID}), errs.Unauthenticated)
	p.after(fetchPause, func() {})
	expect(t, p.Authority, p.sign(next), errs.Unauthenticated)

	p.after(fetchPause, func() { p.keys = []any{first.Public(), next.Public()} })
	expect(t, p.Authority, p.sign(next), "jwt:ann")

	p.after(keysAge, func() { p.status = http.StatusBadGateway })
	expect(t, p.Authority, p.sign(first), "jwt:ann")

	p.after(fetchPause, func() { p.status, p.keys = http.StatusOK, []any{next.Public()} })
	expect(t, p.Authority, p.sign(first), errs.Unauthenticated)
	expect(t, p.Authority, p.sign(next), "jwt:ann")
}

func TestMadeUpKeyIDsDoNotFloodAProvider(t *testing.T) {
	p, began := startProvider(t), time.Now()
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			if _, err := withHeader(p.Authority, "Bearer "+p.sign(jose.JSONWebKey{Key: newKey(), KeyID: rand.Text()})); err == nil {
				t.Error("a made-up key got in")
			}
		})
	}
	callers.Wait()
	p.after(0, func() {
		if most := 1 + int(time.Since(began)/fetchPause); p.asked > most {
			t.Errorf("it was asked %d times, want at most %d", p.asked, most)
		}
	})
}

func TestAProviderIsNotBelievedInEverything(t *testing.T) {
	key := jose.JSONWebKey{Key: newKey(), KeyID: "1"}
	for name, c := range map[string]struct {
		change func(*testProvider)
		want   errs.Reason
	}{
		"another name":       {func(p *testProvider) { p.discovery["issuer"] = p.url + "/other" }, errs.Unavailable},
		"no address of keys": {func(p *testProvider) { delete(p.discovery, "jwks_uri") }, errs.Unavailable},
		"a redirect":         {func(p *testProvider) { p.status = http.StatusFound }, errs.Unavailable},
		"too much":           {func(p *testProvider) { p.keys = append(p.keys, strings.Repeat("x", maxDocumentBytes)) }, errs.Unavailable},
		"a private key":      {func(p *testProvider) { p.keys = []any{key} }, errs.Unauthenticated},
		"a key to encrypt":   {func(p *testProvider) { p.keys = []any{jose.JSONWebKey{Key: key.Public().Key, KeyID: "1", Use: "enc"}} }, errs.Unauthenticated},
	} {
		t.Run(name, func(t *testing.T) {
			p := startProvider(t, key.Public())
			p.after(0, func() { c.change(p) })
			expect(t, p.Authority, p.sign(key), c.want)
		})
	}
	shared := jose.JSONWebKey{Key: []byte(aSecret), KeyID: "1"}
	p := startProvider(t, shared)
	expect(t, p.Authority, sign(jose.HS256, shared, claims{"iss": p.url}), errs.Unauthenticated)
}
