package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peer"
)

const (
	// keysAge is how long a key that its provider has withdrawn may still be trusted, if the provider is up.
	keysAge = 10 * time.Minute
	// fetchPause is the least time between two fetches from one provider. Without it, tokens with made-up key ids could
	// make the broker flood the provider.
	fetchPause       = time.Second
	fetchTimeout     = 3 * time.Second
	maxDocumentBytes = 1 << 20
)

// A provider is an OpenID Connect issuer. Its keys are fetched when a token needs them, so a broker can start while the
// provider is down. If a fetch fails, the broker keeps using the keys that it has.
type provider struct {
	url    string
	logger *slog.Logger

	fetching sync.Mutex // guards tried and failed
	tried    time.Time
	failed   bool

	mu      sync.Mutex
	keys    []jose.JSONWebKey
	fetched time.Time
}

func (a *Authority) provider(issuer string) (*provider, error) {
	if err := checkURL(issuer); err != nil {
		return nil, fmt.Errorf("with no key or secret, the issuer is asked for its keys: %w", err)
	}
	if a.providers[issuer] == nil {
		a.providers[issuer] = &provider{url: issuer, logger: a.logger}
	}
	return a.providers[issuer], nil
}

// checkURL fails if keys fetched from address could be tampered with in transit.
func checkURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || !peer.IsLoopback(net.JoinHostPort(u.Hostname(), "80"))) {
		return fmt.Errorf("%.200q must be an https URL, or an http one on loopback", address)
	}
	return nil
}

func (p *provider) keysFor(ctx context.Context, keyID string) ([]any, error) {
	keys, fresh := p.known(keyID)
	switch {
	case len(keys) == 0:
		p.fetching.Lock()
	case fresh || !p.fetching.TryLock(): // A caller that has a key does not wait for another's fetch.
		return keys, nil
	}
	defer p.fetching.Unlock()
	paused := time.Since(p.tried) < fetchPause
	if !paused {
		err := p.fetch(context.WithoutCancel(ctx)) // Other requests might be waiting for this fetch, so it is not cancelled.
		p.tried, p.failed = time.Now(), err != nil
		if p.failed {
			p.logger.Warn("cannot fetch an issuer's keys", "issuer", p.url, "error", err)
		}
	}
	keys, _ = p.known(keyID)
	if len(keys) == 0 && (p.failed || paused) {
		return nil, errs.Unavailable.New("the broker does not know the JWT's key, and cannot ask its issuer just now; try again")
	}
	return keys, nil
}

func (p *provider) known(keyID string) (keys []any, fresh bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range p.keys {
		if keyID == "" || key.KeyID == keyID {
			keys = append(keys, key.Key)
		}
	}
	return keys, time.Since(p.fetched) < keysAge
}

func (p *provider) fetch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var discovery struct {
		Issuer string
		Keys   string `json:"jwks_uri"`
	}
	if err := getJSON(ctx, strings.TrimSuffix(p.url, "/")+"/.well-known/openid-configuration", &discovery); err != nil {
		return err
	}
	if discovery.Issuer != p.url {
		return fmt.Errorf("it calls itself %.200q", discovery.Issuer)
	}
	var set struct{ Keys []json.RawMessage }
	if err := getJSON(ctx, discovery.Keys, &set); err != nil {
		return err
	}
	var keys []jose.JSONWebKey
	// Parse each key separately, so that a key of an unknown type does not hide the others.
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys, p.fetched = keys, time.Now()
	return nil
}

// client leaves no connection open, and follows no redirect, which could lead off https.
var client = &http.Client{
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return errors.New("it redirects") },
}

func getJSON(ctx context.Context, address string, into any) error {
	if err := checkURL(address); err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	res, err := client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("%.200q gave the status %d", address, res.StatusCode)
	}
	return json.NewDecoder(io.LimitReader(res.Body, maxDocumentBytes)).Decode(into)
}
