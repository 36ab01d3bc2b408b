package auth

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/arusmq/arus/internal/certs"
	"github.com/arusmq/arus/internal/errs"
)

const (
	minHMACBytes = 32
	// earlyLeeway is how far in the future a JWT's "nbf" (not before) time is allowed to be, in case the issuer's clock
	// is ahead. The expiry time gets no such leeway.
	earlyLeeway = time.Minute
)

// algorithms lists every signing algorithm. The Go type of a key decides which of them it can verify, so a token
// cannot cause a public key to be used as a shared secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	jose.HS256, jose.HS384, jose.HS512,
}

type issuerEntry struct {
	Name, Issuer, Audience string
	PrincipalClaim         string        `yaml:"principal-claim"`
	KeyFile                string        `yaml:"key-file"`
	SecretFile             string        `yaml:"secret-file"`
	SecretEnv              string        `yaml:"secret-env"`
	Unknown                unknownFields `yaml:",inline"`
}

// An issuer is a source of JWTs that the broker trusts.
type issuer struct {
	name, audience, principalClaim string
	// keys returns the keys that might have made a signature with this key id.
	keys func(ctx context.Context, keyID string) ([]any, error)
}

func (a *Authority) newIssuer(entry issuerEntry, l loader) (*issuer, error) {
	is := &issuer{name: cmp.Or(entry.Name, "jwt"), audience: entry.Audience, principalClaim: cmp.Or(entry.PrincipalClaim, "sub")}
	var keys []any
	var err error
	switch sources := count(entry.KeyFile, entry.SecretFile, entry.SecretEnv); {
	case entry.Issuer == "" || entry.Audience == "":
		return nil, errors.New("it needs an issuer and an audience, so that tokens meant for other services are refused")
	case strings.ContainsAny(is.name, ":*"):
		return nil, errors.New("its name may not have a colon or a star")
	case sources > 1:
		return nil, errors.New("it may have only one of key-file, secret-file and secret-env")
	case sources == 0:
		p, err := a.provider(entry.Issuer)
		is.keys = p.keysFor
		return is, err
	case entry.KeyFile != "":
		keys, err = publicKeys(l, entry.KeyFile)
	default:
		var shared string
		shared, err = l.secret(entry.SecretFile, entry.SecretEnv, minHMACBytes)
		keys = []any{[]byte(shared)}
	}
	is.keys = func(context.Context, string) ([]any, error) { return keys, nil }
	return is, err
}

func publicKeys(l loader, path string) (keys []any, err error) {
	data, err := certs.PEM(l.file, path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s has a %.32q where a PUBLIC KEY belongs; `openssl pkey -pubout` makes one", path, block.Type)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s has no public key in PEM form", path)
	}
	return keys, nil
}

func (p *policy) verifyJWT(ctx context.Context, raw string) (identity, error) {
	var standard jwt.Claims
	token, err := jwt.ParseSigned(raw, algorithms)
	if err != nil || token.UnsafeClaimsWithoutVerification(&standard) != nil || p.issuers[standard.Issuer] == nil {
		return identity{}, errUnknownToken
	}
	is := p.issuers[standard.Issuer]
	keys, err := is.keys(ctx, token.Headers[0].KeyID)
	if err != nil {
		return identity{}, err
	}
	id, invalid := identity{kind: is.name, expires: standard.Expiry.Time()}, errs.Unauthenticated.New
	if !slices.ContainsFunc(keys, func(key any) bool { return token.Claims(key, &id.claims) == nil }) {
		return identity{}, invalid("the JWT is not signed by a key of its issuer")
	}
	name := textOf(id.claim(is.principalClaim))
	switch id.name = name; {
	case !standard.Audience.Contains(is.audience):
		return identity{}, invalid("the JWT is not meant for this broker: its aud claim must have %q", is.audience)
	case standard.Expiry == nil:
		return identity{}, invalid("the JWT has no exp claim, and would be good for ever")
	case !time.Now().Before(id.expires):
		return identity{}, errExpired
	case time.Until(standard.NotBefore.Time()) > earlyLeeway:
		return identity{}, invalid("the JWT is not good yet; check the clocks")
	case name == "":
		return identity{}, invalid("the JWT has no %s claim to name its holder", is.principalClaim)
	}
	return id, nil
}
