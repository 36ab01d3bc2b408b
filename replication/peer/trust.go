package peer

import (
	"cmp"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"time"

	"github.com/arusmq/arus/internal/certs"
)

const minSecretBytes = 16

// SecretTLS returns mutual TLS that admits only those who know a secret. Every
// broker derives the same key from it, so the secret itself never travels.
func SecretTLS(secret string) (*tls.Config, error) {
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("the peer secret has %d bytes, and needs at least %d; make one with `openssl rand -hex 32`", len(secret), minSecretBytes)
	}
	const name = "arus-peer"
	// Anyone who connects sees the public key, and could test guesses of the secret against it.
	// PBKDF2 makes each guess slow.
	seed, err := pbkdf2.Key(sha256.New, secret, []byte(name), 100_000, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	config := mutualTLS(tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, trusted)
	config.ServerName = name
	return config, nil
}

// FileTLS returns mutual TLS that admits whoever has a certificate from an authority. A broker's
// certificate must name the host in its peer address.
func FileTLS(read func(string) ([]byte, error), certFile, keyFile, caFile string) (*tls.Config, error) {
	own, ownErr := certs.Pair(read, certFile, keyFile)
	trusted, trustErr := certs.Pool(read, caFile)
	if err := cmp.Or(ownErr, trustErr); err != nil {
		return nil, fmt.Errorf("for the peers: %w", err)
	}
	// Peers would close the connection without a reason, so report a bad certificate here.
	for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err := certs.Verify(own, trusted, use); err != nil {
			return nil, fmt.Errorf("the peer certificate %s must come from the authority in %s, and serve both ends of a connection: %w", certFile, caFile, err)
		}
	}
	return mutualTLS(own, trusted), nil
}

func mutualTLS(own tls.Certificate, trusted *x509.CertPool) *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{own},
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
}
