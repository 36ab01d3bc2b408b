package kafka

import (
	"context"
	"crypto/tls"
	"time"

	"github.com/arusmq/arus/server/internal/auth"
)

// unauthenticatedTimeout is how long a connection may stay open unless its caller has some grant.
const unauthenticatedTimeout = 20 * time.Second

// An identity is who a connection's caller is, and the credentials that prove it.
type identity struct {
	secure        *tls.ConnectionState // nil without TLS
	authorization string               // "Bearer" and the token that SASL gave, or ""
	caller        *auth.Caller
	// ctx names the caller. It ends with the connection's context, and when the caller's credentials or grants do.
	ctx     context.Context
	release func()
	// closeAt is when the connection is closed if its caller still has no grant.
	closeAt time.Time
	sasl    saslExchange
}

// beginIdentity identifies the caller by its certificate, or as one with no credentials.
func (c *conn) beginIdentity() {
	id := &c.identity
	if secure, ok := c.socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		id.secure = new(secure.ConnectionState())
	}
	id.become(c.ctx, new(auth.Caller))
	_ = c.identify("") // A caller that is refused has no grant. refreshIdentity gives the reason at its first request.
}

// identify makes the caller whoever the connection's certificate and a token prove it to be.
func (c *conn) identify(authorization string) error {
	caller, err := c.server.Access.Identify(c.ctx, c.identity.secure, authorization)
	if err != nil {
		return err
	}
	c.identity.authorization = authorization
	c.identity.become(c.ctx, caller)
	return nil
}

// refreshIdentity checks the credentials again if they have expired or the access rules have changed. A Kafka client
// keeps its connection for a long time, and most treat a failed request as fatal, so a change of the rules must not
// disturb a caller whom they still allow. A caller that is now refused is left with no grant.
func (c *conn) refreshIdentity() error {
	if caller := c.identity.caller; caller.Check() == nil && caller.OnAnything() == nil {
		return nil
	}
	err := c.identify(c.identity.authorization)
	if err != nil {
		c.identity.become(c.ctx, new(auth.Caller))
	}
	return err
}

func (id *identity) become(connection context.Context, caller *auth.Caller) {
	id.end()
	if id.caller == nil || id.caller.OnAnything() == nil { // The time runs from when it last had a grant.
		id.closeAt = time.Now().Add(unauthenticatedTimeout)
	}
	id.caller = caller
	id.ctx, id.release = caller.While(auth.With(connection, caller))
}

func (id *identity) end() {
	if id.release != nil {
		id.release()
	}
}

// deadline returns when reading and writing end for a caller with no grant, and the zero time for any other.
func (id *identity) deadline() time.Time {
	if id.caller.OnAnything() == nil {
		return time.Time{}
	}
	return id.closeAt
}
