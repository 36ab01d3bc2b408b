// Package auth identifies a request's caller, and decides what the caller may do. A principal comes from a static
// token, a JWT or a client certificate, and has only what a rule grants it.
//
// The package owns the rules and the issuers' keys. It reads their files and fetches keys from OpenID Connect
// providers. It calls no other part of the broker.
package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/reload"
	"github.com/arusmq/arus/internal/secret"
)

// An Authority authenticates requests and finds their grants in a file of rules. With no file it trusts every caller,
// or every caller with a certificate if certificates are required.
type Authority struct {
	rules   *reload.Value[policy]  // nil with no file
	signers *reload.Value[signers] // nil with no client certificates
	// providers are kept across reloads, so that a reload does not lose the keys of a provider that is down.
	providers        map[string]*provider
	logger           *slog.Logger
	needsCertificate bool
}

// New reads the rules from a file. If path is empty there are no rules, and needsCertificate says whether callers need
// a client certificate.
func New(path string, needsCertificate bool, logger *slog.Logger) (a *Authority, err error) {
	a = &Authority{providers: map[string]*provider{}, logger: logger, needsCertificate: needsCertificate}
	if path == "" {
		return a, nil
	}
	var previous *policy
	a.rules, err = reload.New("the access rules", logger, func(read reload.ReadFile) (*policy, error) {
		p, err := a.load(read, path)
		if err != nil {
			return nil, err
		}
		if len(p.omitted) > 0 && previous == nil {
			return nil, fmt.Errorf("the access rules in %s: %w", path, p.omitted[0])
		}
		for _, cause := range p.omitted {
			logger.Error("a part of the access rules has no effect; correct or remove it, or the broker will not start again", "file", path, "error", cause)
		}
		p.life, p.retire = context.WithCancel(context.Background())
		if previous != nil {
			previous.successor = p
			previous.retire()
		}
		previous = p
		return p, nil
	})
	return a, err
}

// Enforces reports whether callers need credentials for full access.
func (a *Authority) Enforces() bool { return a.rules != nil || a.needsCertificate }

// Watch reloads the files until ctx ends, so that a change ends open streams even if no new request arrives.
func (a *Authority) Watch(ctx context.Context) {
	ticks := time.Tick(reload.Interval / 2)
	for a.rules != nil || a.signers != nil {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if a.rules != nil {
			a.rules.Get()
		}
		if a.signers != nil {
			a.signers.Get()
		}
	}
}

// An identity is what credentials prove.
type identity struct {
	kind, name string   // both empty with no credentials
	claims     claimSet // of a JWT
	expires    time.Time
}

func (id identity) principal() string {
	if id.kind == "" {
		return ""
	}
	return id.kind + ":" + id.name
}

// Authenticate returns a request's caller. A token takes precedence over a certificate. A bad token fails the request,
// even with a good certificate.
func (a *Authority) Authenticate(r *http.Request) (*Caller, error) {
	return a.Identify(r.Context(), r.TLS, r.Header.Get("Authorization"))
}

// Identify is Authenticate for any protocol. secure is nil without TLS. authorization is "Bearer" and a token, or "".
func (a *Authority) Identify(ctx context.Context, secure *tls.ConnectionState, authorization string) (*Caller, error) {
	var p *policy
	if a.rules != nil {
		p = a.rules.Get()
	}
	// A reload may replace the rules meanwhile. That must not refuse a caller whom the new rules allow.
	for ; ; p = p.successor {
		caller, err := a.identifyUnder(ctx, p, secure, authorization)
		if !errors.Is(err, errRulesChanged) {
			return caller, err
		}
	}
}

// identifyUnder is Identify under one version of the rules. p is nil if there are none.
func (a *Authority) identifyUnder(ctx context.Context, p *policy, secure *tls.ConnectionState, authorization string) (*Caller, error) {
	var id identity
	if secure != nil && len(secure.VerifiedChains) > 0 {
		id = identityOf(secure.VerifiedChains[0][0])
	}
	caller := &Caller{grants: trusted}
	if p == nil && a.needsCertificate && id.kind == "" {
		return nil, errs.Unauthenticated.New("this broker takes only clients with a certificate from its authority")
	}
	if p != nil {
		if authorization != "" {
			var err error
			id, err = p.identify(ctx, authorization)
			if err != nil {
				return nil, err
			}
		}
		caller = &Caller{grants: p.grantsOf(id), rules: p.life}
	}
	if id.kind == certKind && a.signers != nil {
		var err error
		caller.signer, err = a.signers.Get().trustIn(secure.VerifiedChains)
		if err != nil {
			return nil, err
		}
	}
	caller.Name, caller.expires = id.principal(), id.expires
	return caller, caller.Check()
}

// identityOf names a certificate by its first URI, such as a SPIFFE id; or else its common name, or its first DNS name.
func identityOf(c *x509.Certificate) identity {
	id := identity{kind: certKind, name: c.Subject.CommonName, expires: c.NotAfter}
	if len(c.URIs) > 0 {
		id.name = c.URIs[0].String()
	}
	if len(c.DNSNames) > 0 {
		id.name = cmp.Or(id.name, c.DNSNames[0])
	}
	return id
}

var errUnknownToken = errs.Unauthenticated.New("the token is not one that this broker knows, nor a JWT from an issuer that it trusts")

func (p *policy) identify(ctx context.Context, header string) (identity, error) {
	scheme, token, _ := strings.Cut(header, " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" || len(token) > secret.MaxBytes {
		return identity{}, errs.Unauthenticated.New(`the Authorization header must be "Bearer" and a token of at most 16 KiB`)
	}
	// The lookup is by hash, so its timing reveals nothing about the token.
	if id, known := p.tokens[sha256.Sum256([]byte(token))]; known {
		return id, nil
	}
	return p.verifyJWT(ctx, token)
}
