package arus

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"
)

// alertTimeout is how long to wait, after a handshake, for the TLS alert with which a broker refuses the client's
// certificate.
const alertTimeout = time.Second

// tlsSettings returns a copy of cfg.TLS that is set up for HTTP/2, and that picks the client certificate with
// chooseCertificate.
func (c *Client) tlsSettings(cfg Config) *tls.Config {
	given := cmp.Or(cfg.TLS, &tls.Config{}).Clone()
	settings := given.Clone()
	settings.NextProtos = []string{"h2"}
	settings.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if given.GetClientCertificate == nil {
			return c.chooseCertificate(request, given.Certificates)
		}
		own, err := given.GetClientCertificate(request)
		if err != nil || own == nil || len(own.Certificate) == 0 {
			return own, err
		}
		return c.chooseCertificate(request, []tls.Certificate{*own})
	}
	return settings
}

// chooseCertificate returns the first certificate that the broker will accept, or why it will accept none. By default
// crypto/tls would go on without a certificate, which hides the cause.
func (c *Client) chooseCertificate(request *tls.CertificateRequestInfo, own []tls.Certificate) (*tls.Certificate, error) {
	var refusal *Error
	for _, candidate := range own {
		switch err := request.SupportsCertificate(&candidate); {
		case err != nil:
			refusal = ErrUnauthenticated.errorf("the broker will not take the client certificate (%v); use one from its authority for clients", err)
		case candidate.Leaf != nil && time.Now().After(candidate.Leaf.NotAfter):
			refusal = ErrTokenExpired.errorf("the client certificate expired at %s; get a new one", candidate.Leaf.NotAfter.Format(time.RFC3339))
		default:
			return &candidate, nil
		}
	}
	if refusal == nil || c.credentials.source != nil { // A token takes precedence, so no certificate is needed.
		return &tls.Certificate{}, nil
	}
	return nil, refusal
}

// handshake secures a new connection, or closes it.
func handshake(ctx context.Context, conn net.Conn, addr string, settings *tls.Config) (*tls.Conn, error) {
	if settings.ServerName == "" {
		settings = settings.Clone()
		settings.ServerName, _, _ = net.SplitHostPort(addr)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	secured := tls.Client(conn, settings)
	err := secured.HandshakeContext(ctx)
	if err == nil && secured.ConnectionState().NegotiatedProtocol != "h2" {
		err = errors.New("it does not offer HTTP/2, which a proxy must")
	}
	if err != nil {
		_ = conn.Close()
		return nil, dialError{handshakeError{err}}
	}
	return secured, nil
}

// A handshakeError means that the address was reached, but not secured.
type handshakeError struct{ error }

func (e handshakeError) Unwrap() error { return e.error }

func (s *server) explainHandshake(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok && s.expected == nil { // An advertised address may lead to some other server.
		if own.Reason == ErrTokenExpired {
			s.client.credentials.noteFailure()
		}
		return s.client.classify(own)
	}
	why := fmt.Sprintf("the TLS handshake with %s failed: %v", s.addr, err)
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		why = fmt.Sprintf("cannot verify the certificate of the broker at %s (%v); "+
			"trust the authority that signed it, and use a name that it has", s.addr, unverified.Err)
	} else if errors.As(err, new(tls.RecordHeaderError)) {
		why = fmt.Sprintf("the broker at %s does not speak TLS; connect without it, or start the broker with --tls-cert", s.addr)
	}
	return ErrUnavailable.errorf("%s", why).causedBy(handshakeError{err})
}

// diagnose returns an error that explains why the server hung up on a request, or nil if TLS is not the cause. The
// request's own error does not show the cause: a TLS port does not answer cleartext, and the alert that refuses a
// client's certificate is often hidden by a failed write. So diagnose connects again, and only reads.
func (s *server) diagnose(ctx context.Context) *Error {
	c := s.client
	conn, err := c.connect(ctx, s.addr)
	if err != nil {
		return nil
	}
	defer conn.Close()
	// For a cleartext client, even an untrusted certificate shows that the port speaks TLS. So there is no need to load
	// the system's authorities.
	secured, err := handshake(ctx, conn, s.addr, cmp.Or(c.tls, &tls.Config{NextProtos: []string{"h2"}, RootCAs: x509.NewCertPool()}))
	if c.tls == nil {
		if err == nil || errors.As(err, new(*tls.CertificateVerificationError)) {
			return ErrUnavailable.errorf("the broker at %s speaks only TLS; use https://%[1]s", s.addr)
		}
		return nil
	}
	if err == nil {
		_ = secured.SetReadDeadline(time.Now().Add(alertTimeout))
		_, err = secured.Read(make([]byte, 1))
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return ErrUnauthenticated.errorf("the broker at %s refused the client certificate (%v); "+
			"use one that its authority for clients has signed, for client authentication", s.addr, alert.Err).causedBy(alert)
	}
	return nil
}
