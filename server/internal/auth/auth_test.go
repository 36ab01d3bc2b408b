package auth

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/errs"
)

func TestStaticTokens(t *testing.T) {
	t.Setenv("ARUS_TEST_TOKEN", " the-token-in-a-variable\n")
	hash := func(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }
	a := must(open(t, someRule+`
tokens:
  - {name: filed, file: secret}
  - {name: filed, file: next}
  - {name: variable, env: ARUS_TEST_TOKEN}
  - {name: hashed, sha256: `+strings.ToUpper(hash("the-token-with-a-hash"))+`, expires: 2999-01-01}
  - {name: old, sha256: `+hash("the-token-that-expired")+`, expires: 2020-01-01T10:00:00Z}
`, "next", "\ufeffthe-token-that-replaces\r\n"))
	for token, want := range map[string]any{
		aSecret:                       "token:filed",
		"the-token-that-replaces":     "token:filed",
		"the-token-in-a-variable":     "token:variable",
		"the-token-with-a-hash":       "token:hashed",
		"the-token-that-expired":      errs.TokenExpired,
		hash("the-token-with-a-hash"): errs.Unauthenticated,
		aSecret[:len(aSecret)-1]:      errs.Unauthenticated,
		strings.Repeat("x", 17<<10):   errs.Unauthenticated,
	} {
		expect(t, a, token, want)
	}
	for header, want := range map[string]error{
		"bearer  " + aSecret: nil, aSecret: errs.Unauthenticated, "Basic " + aSecret: errs.Unauthenticated, "Bearer": errs.Unauthenticated,
	} {
		if _, err := withHeader(a, header); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", header, err, want)
		}
	}
}

func TestACertificateIsNamedByItsURIOrCommonNameOrDNSName(t *testing.T) {
	a, id := must(open(t, someRule)), must(url.Parse("spiffe://shop/billing"))
	for want, c := range map[string]*x509.Certificate{
		"cert:spiffe://shop/billing": {URIs: []*url.URL{id}, Subject: pkix.Name{CommonName: "common"}, DNSNames: []string{"dns"}},
		"cert:common":                {Subject: pkix.Name{CommonName: "common"}, DNSNames: []string{"dns"}},
		"cert:dns":                   {DNSNames: []string{"dns", "other"}},
	} {
		c.NotAfter = time.Now().Add(time.Hour)
		if got := must(a.Authenticate(&http.Request{TLS: &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{c}}}})).Name; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := must(a.Authenticate(&http.Request{TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{c}}})).Name; got != "" {
			t.Errorf("a certificate that was not verified made %q", got)
		}
	}
}

func TestWhomAGrantAppliesTo(t *testing.T) {
	a := must(open(t, hmacIssuer+`
tokens: [{name: ann, file: secret}]
grants:
  - {to: [anyone], allow: [consume], topics: [public]}
  - {to: ["jwt:ann"], allow: [consume], topics: [exact]}
  - {to: ["jwt:an*"], allow: [consume], topics: ["prefix.*"]}
  - {to: ["jwt:*"], claims: {roles: shop, verified: true}, allow: [consume], topics: [both]}
  - {to: [anyone], claims: {realm.roles: shop}, allow: [consume], topics: [nested]}
  - {to: ["jwt:*"], claims: {"https://shop.example/role": clerk}, allow: [consume], topics: [url]}
  - {to: [anyone], allow: [consume], topics: [tenant], key: "{org.id}/{sub}"}
  - {to: [anyone], allow: [consume], topics: [routed], route: "to.{sub}.#"}
  - {to: [anyone], allow: [consume], topics: [own], key: "{principal}"}
`))
	bob := func(more claims) string { more["sub"] = "bob"; return "Bearer " + signHMAC(more) }
	for _, c := range []struct{ header, want string }{
		{"", "public"},
		{"Bearer " + aSecret, "public own"},
		{"Bearer " + signHMAC(nil), "public exact prefix.a routed own"},
		{"Bearer " + signHMAC(claims{"sub": "anna"}), "public prefix.a routed own"},
		{"Bearer " + signHMAC(claims{"sub": "*"}), "public own"},
		{"Bearer " + signHMAC(claims{"sub": "b.#"}), "public own"},
		{bob(claims{"roles": "shop"}), "public routed own"},
		{bob(claims{"roles": "shop", "verified": true}), "public both routed own"},
		{bob(claims{"roles": []any{1, claims{}, "shop"}, "verified": true}), "public both routed own"},
		{bob(claims{"roles": []any{"shopper"}, "verified": true}), "public routed own"},
		{bob(claims{"roles": "shop", "verified": false}), "public routed own"},
		{bob(claims{"realm": claims{"roles": []any{"shop"}}, "https://shop.example/role": "clerk"}), "public nested url routed own"},
		{bob(claims{"realm": "shop", "org": claims{"id": "acme"}}), "public tenant routed own"},
		{bob(claims{"org": claims{"id": ""}}), "public routed own"},
		{bob(claims{"org": claims{"id": []any{"acme"}}}), "public routed own"},
	} {
		caller, got := must(withHeader(a, c.header)), []string{}
		for topic := range strings.FieldsSeq("public Public public2 exact prefix prefix.a both nested url tenant routed own") {
			if caller.OnTopic(Consume, topic) == nil {
				got = append(got, topic)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q may read %q, want %q", caller.Name, got, c.want)
		}
	}
}

func TestAContextWithNoCallerMayDoNothing(t *testing.T) {
	c := CallerOf(t.Context())
	allowed, err := c.Reads("t")
	if c.OnAnything() == nil || err == nil || allowed == nil || len(allowed) > 0 {
		t.Errorf("it reads %v, with %v", allowed, err)
	}
}

// A reload retires the old rules a moment before it publishes the new ones.
func TestACallerWhoArrivesDuringAReloadGetsTheNewRules(t *testing.T) {
	const tokens = "tokens: [{name: ann, file: secret}]\n"
	a := must(open(t, tokens+someRule))
	old, replacement := a.rules.Get(), must(open(t, tokens+"grants: [{to: [\"token:ann\"], allow: [produce], topics: [new]}]\n"))
	old.successor = replacement.rules.Get()
	old.retire()
	caller, err := withHeader(a, "Bearer "+aSecret)
	if err != nil || caller.OnTopic(Produce, "new") != nil {
		t.Errorf("got %+v and %v, want a caller with the new grant", caller, err)
	}
}
