package arus

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/secret"
)

const (
	// renewalGrace is how long credentials may stay expired, or their source keep failing, before that is final.
	renewalGrace = 5 * time.Second
	// tokenTimeout bounds one call of a TokenSource.
	tokenTimeout = 10 * time.Second
)

// A TokenSource gives the token for one call or stream. It is called for each,
// from many goroutines, so it should keep a token until that is about to expire.
// It must return when ctx ends, and its error must not quote a token.
type TokenSource func(ctx context.Context) (string, error)

// fixedKey leads to a flag by which a source says that asking it again is of no use.
type fixedKey struct{}

// StaticToken always gives the same token. Once that has expired, calls fail at once.
func StaticToken(token string) TokenSource {
	return func(ctx context.Context) (string, error) {
		if fixed, ok := ctx.Value(fixedKey{}).(*bool); ok {
			*fixed = true
		}
		return token, nil
	}
}

// TokenFile reads a file each time, so that another program can replace the token
// in it. A byte-order mark and the space around the token do not count.
func TokenFile(path string) TokenSource {
	return func(context.Context) (string, error) {
		token, err := secret.ReadFile(path)
		if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
			err = unreadable.Err // By a slip, the path may be the token.
		}
		if err != nil {
			return "", fmt.Errorf("reading the token's file: %w", err)
		}
		return token, nil
	}
}

// credentials put tokens on a client's requests, and tell credentials that are being
// renewed from those that stay of no use. A broker ends streams with ErrTokenExpired
// for a change of its rules too, so only the requests that never got in count.
type credentials struct {
	source TokenSource // nil if the client has no token

	mu          sync.Mutex
	fixed       bool      // the source will never give another token
	first, last time.Time // of the failures since a request last got in
}

// token returns the token for a new request, or "" if the client has none.
func (c *credentials) token(ctx context.Context) (string, *Error) {
	if c.source == nil {
		return "", nil
	}
	var fixed bool
	bounded, cancel := context.WithTimeout(context.WithValue(ctx, fixedKey{}, &fixed), tokenTimeout)
	defer cancel()
	token, err := c.source(bounded)
	token = input.Trim(token)
	switch {
	case err != nil:
		failure := ErrUnauthenticated.errorf("cannot get a token: %v", err).causedBy(err)
		if failure.Retryable = true; ctx.Err() == nil {
			c.noteFailure()
		}
		return "", failure
	case token == "":
		return "", ErrUnauthenticated.errorf("the token is empty; give one, or leave Config.Token nil")
	case len(token) > secret.MaxBytes || strings.ContainsFunc(token, unicode.IsControl) || input.CheckVisible(token) != nil:
		return "", ErrUnauthenticated.errorf("the token cannot go in a header; it must be one line of at most 16 KiB, with no control or invisible character")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fixed = fixed
	return token, nil
}

// send makes a request with a token, and notes whether it got in.
func (c *credentials) send(via http.RoundTripper, req *http.Request, token string) (*http.Response, error) {
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	res, err := via.RoundTrip(req)
	switch {
	case err != nil:
	case res.Header.Get("WWW-Authenticate") != "":
		c.noteFailure()
	default:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.first, c.last = time.Time{}, time.Time{}
	}
	return res, err
}

func (c *credentials) noteFailure() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.last) > renewalGrace+tokenTimeout { // Nobody has been trying meanwhile.
		c.first = now
	}
	c.last = now
}

// judge makes a failure that new credentials would end final, if none are coming.
func (c *credentials) judge(failure *Error) *Error {
	if !failure.wantsCredentials() || !failure.Retryable {
		return failure
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case time.Since(c.last) > renewalGrace:
	case c.fixed:
		failure.Retryable = false
	case c.last.Sub(c.first) >= renewalGrace:
		failure.Retryable = false
		failure.Message += fmt.Sprintf(" (it has been so for %v)", renewalGrace)
	}
	return failure
}
