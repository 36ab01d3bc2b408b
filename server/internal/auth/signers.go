package auth

import (
	"context"
	"crypto/x509"
	"maps"

	"github.com/arusmq/arus/internal/certs"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/reload"
)

// signers are the certificate authorities of clients, by public key.
type signers map[string]signer

// A signer is one certificate authority. Its trust context ends when the authority is removed from the file.
type signer struct {
	trust  context.Context
	revoke context.CancelFunc
}

var errSignerRemoved = errs.TokenExpired.New("the broker does not trust the authority of the client certificate any more; connect again with another")

// FollowClientCAs makes a client certificate valid only while its authority is in the file at path. TLS checks the
// authority only in the handshake, so without this a connection would outlast the authority's removal. It must be
// called before the Authority is used. An empty path does nothing.
func (a *Authority) FollowClientCAs(path string) (err error) {
	if path == "" {
		return nil
	}
	var previous signers
	a.signers, err = reload.New("the authorities of clients", a.logger, func(read reload.ReadFile) (*signers, error) {
		certificates, err := certs.Authorities(read, path)
		if err != nil {
			return nil, err
		}
		current := previous.replacedBy(certificates)
		previous = current
		return &current, nil
	})
	return err
}

// replacedBy returns the signers of these certificates, and revokes each signer of s that is not among them.
func (s signers) replacedBy(certificates []*x509.Certificate) signers {
	next := signers{}
	known := signers{}
	maps.Copy(known, s)
	for _, certificate := range certificates {
		key := string(certificate.RawSubjectPublicKeyInfo)
		if _, ok := known[key]; !ok {
			trust, revoke := context.WithCancel(context.Background())
			known[key] = signer{trust, revoke}
		}
		next[key] = known[key]
	}
	for key, old := range s {
		if _, kept := next[key]; !kept {
			old.revoke()
		}
	}
	return next
}

// trustIn returns a context that ends when the authority of a connection's verified chains is removed.
func (s signers) trustIn(chains [][]*x509.Certificate) (context.Context, error) {
	for _, chain := range chains {
		root := chain[len(chain)-1]
		if found, ok := s[string(root.RawSubjectPublicKeyInfo)]; ok {
			return found.trust, nil
		}
	}
	return nil, errSignerRemoved
}
