package peer

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"os"
	"time"
)

const minSecretBytes = 16

// SecretTLS returns mutual TLS that admits only those who know a secret. Every
// broker derives the same key from it, so the secret itself never travels.
func SecretTLS(secret string) (*tls.Config, error) {
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("the peer secret has %d bytes, and needs at least %d; make one with `openssl rand -hex 32`", len(secret), minSecretBytes)
	}
	const name = "arus-peer"
	// Whoever connects sees the public key, and could try guesses against it. This makes each one slow.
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

// FileTLS returns mutual TLS that admits whoever has a certificate from an
// authority. A broker's must name the host in its peer address.
func FileTLS(certFile, keyFile, caFile string) (*tls.Config, error) {
	own, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("reading the peer certificate %s and its key %s: %w", certFile, keyFile, err)
	}
	authorities, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("reading the peers' authority: %w", err)
	}
	trusted := x509.NewCertPool()
	if !trusted.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s has no certificate in PEM form", caFile)
	}
	// Peers would only hang up on it, so say here what is wrong.
	for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err := verify(own, trusted, use); err != nil {
			return nil, fmt.Errorf("the peer certificate %s must come from the authority in %s, and serve both ends of a connection: %w", certFile, caFile, err)
		}
	}
	return mutualTLS(own, trusted), nil
}

func verify(own tls.Certificate, trusted *x509.CertPool, use x509.ExtKeyUsage) error {
	chain := x509.NewCertPool()
	for _, der := range own.Certificate[1:] {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		chain.AddCert(certificate)
	}
	_, err := own.Leaf.Verify(x509.VerifyOptions{Roots: trusted, Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{use}})
	return err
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
