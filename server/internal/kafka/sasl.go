package kafka

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
)

const (
	mechanismPlain = "PLAIN"
	mechanismOAuth = "OAUTHBEARER"
)

var mechanisms = []string{mechanismPlain, mechanismOAuth}

// A saslExchange is the state between a SaslHandshake and the token that follows it. A client may repeat the two at any
// time, to replace a token before it expires.
type saslExchange struct {
	mechanism string // "" unless a token is expected
	// bare means that the handshake had version 0, after which the token comes in a frame with no header.
	bare bool
}

func (id *identity) expectsBareToken() bool { return id.sasl.bare }

func (c *conn) saslHandshake(_ context.Context, req *kmsg.SASLHandshakeRequest, res *kmsg.SASLHandshakeResponse) error {
	res.SupportedMechanisms = mechanisms
	if !slices.Contains(mechanisms, req.Mechanism) {
		res.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return lastWords{errs.Unauthenticated.New("the SASL mechanism %.32q is not supported; use PLAIN or OAUTHBEARER", req.Mechanism)}
	}
	c.identity.sasl = saslExchange{mechanism: req.Mechanism, bare: req.Version == 0}
	return nil
}

func (c *conn) saslAuthenticate(_ context.Context, req *kmsg.SASLAuthenticateRequest, res *kmsg.SASLAuthenticateResponse) error {
	if c.identity.sasl.mechanism == "" {
		res.ErrorCode, res.ErrorMessage = kerr.IllegalSaslState.Code, new("SaslAuthenticate must follow a SaslHandshake")
		return nil
	}
	if err := c.authenticate(string(req.SASLAuthBytes)); err != nil {
		if errs.From(err).Reason == errs.Unavailable { // Clients give up after a failed authentication, but not after a disconnection.
			return err
		}
		res.ErrorCode, res.ErrorMessage = c.explain(nil, as(kerr.SaslAuthenticationFailed, err))
		return lastWords{err}
	}
	// The client authenticates again shortly before this, on the same connection.
	if expires := c.identity.caller.Expires(); !expires.IsZero() {
		res.SessionLifetimeMillis = max(time.Until(expires).Milliseconds(), 1)
	}
	return nil
}

// authenticate makes the caller the owner of the token in a SASL message. It fails unless that caller has some grant.
func (c *conn) authenticate(message string) error {
	token, err := tokenOf(c.identity.sasl.mechanism, message)
	c.identity.sasl = saslExchange{}
	if err != nil {
		return err
	}
	if err := c.identify("Bearer " + token); err != nil {
		return err
	}
	return c.identity.caller.OnAnything()
}

// tokenOf returns the token in a SASL message.
func tokenOf(mechanism, message string) (string, error) {
	if mechanism == mechanismPlain { // RFC 4616: an identity to act as, a user name and a password. Only the password counts.
		parts := strings.Split(message, "\x00")
		if len(parts) != 3 {
			return "", errs.Unauthenticated.New("a PLAIN message has a user name and a password; give any name, and an Arus token as the password")
		}
		return parts[2], nil
	}
	for pair := range strings.SplitSeq(message, "\x01") { // RFC 7628: a header, and then pairs of a key and a value.
		value, isAuth := strings.CutPrefix(pair, "auth=")
		scheme, token, _ := strings.Cut(value, " ")
		if isAuth && strings.EqualFold(scheme, "Bearer") {
			return token, nil
		}
	}
	return "", errs.Unauthenticated.New(`an OAUTHBEARER message needs "auth=Bearer" and a token`)
}

// A bareTokenResponse accepts a bare token. It is an empty frame, with no header.
type bareTokenResponse struct{ *kmsg.SASLAuthenticateResponse }

// readBareToken reads the token that follows a SaslHandshake of version 0. A bad one closes the connection.
func (c *conn) readBareToken(r *frameReader) (running *response, err error) {
	if r.left > smallRequest {
		return nil, errs.LimitExceeded.New("a SASL message has at most %d bytes, not %d", smallRequest, r.left)
	}
	body, _ := c.readPayload(r, r.left, smallRequest) // Uncharged bytes are never refused.
	defer body.free()
	if r.err != nil {
		return nil, r.err
	}
	message := string(body.Bytes)
	return c.run(&response{finish: func() (kmsg.Response, error) { return bareTokenResponse{}, c.authenticate(message) }}), nil
}
