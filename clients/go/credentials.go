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
	// renewalGrace is how long the client keeps retrying while its credentials are expired or its TokenSource fails.
	// After that, the error is permanent.
	renewalGrace = 5 * time.Second
	// tokenTimeout bounds one call of a TokenSource.
	tokenTimeout = 10 * time.Second
)

// A TokenSource gives the token for one call or stream. It is called for each,
// from many goroutines, so it should keep a token until that is about to expire.
// It must return when ctx ends, and its error must not quote a token.
type TokenSource func(ctx context.Context) (string, error)

// fixedKey is the context key of a flag. A TokenSource sets the flag to say that it will never return another token.
type fixedKey struct{}

// StaticToken always gives the same token. Once the token has expired, calls fail without retrying.
func StaticToken(token string) TokenSource {
	return func(ctx context.Context) (string, error) {
		if fixed, ok := ctx.Value(fixedKey{}).(*bool); ok {
			*fixed = true
		}
		return token, nil
	}
}

// TokenFile reads a file each time, so that another program can replace the token in it. A byte-order mark and any
// white space around the token are ignored.
func TokenFile(path string) TokenSource {
	return func(context.Context) (string, error) {
		token, err := secret.ReadFile(path)
		if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
			err = unreadable.Err // The path is left out, in case the token was given as the path by mistake.
		}
		if err != nil {
			return "", fmt.Errorf("reading the token's file: %w", err)
		}
		return token, nil
	}
}

// credentials puts tokens on a client's requests, and decides whether an authentication failure is a renewal in
// progress or is permanent. Only requests that were refused at their start count as failures, because a broker also
// ends streams with ErrTokenExpired when its rules change.
type credentials struct {
	source TokenSource // nil if the client has no token

	mu          sync.Mutex
	fixed       bool      // the source will never give another token
	first, last time.Time // the first and last failure since a request was last accepted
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
		failure.Retryable = true
		if ctx.Err() == nil {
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

// send makes a request with a token, and records whether the broker accepted the credentials.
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
	if now.Sub(c.last) > renewalGrace+tokenTimeout { // No request was made for a while, so this begins a new series.
		c.first = now
	}
	c.last = now
}

// classify makes an authentication failure permanent if no new credentials are coming. That is so if the token is
// fixed, or if failures have gone on for renewalGrace.
func (c *credentials) classify(failure *Error) *Error {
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
