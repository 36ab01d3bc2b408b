package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"os"

	"github.com/arusmq/arus/internal/certs"
	"github.com/arusmq/arus/internal/reload"
)

// clientTLS returns the TLS settings for clients, or nil for cleartext.
func (c Config) clientTLS() (*tls.Config, error) {
	switch {
	case c.TLSCertFile+c.TLSKeyFile+c.TLSClientCAFile == "":
		return nil, nil
	case c.TLSCertFile == "" || c.TLSKeyFile == "":
		return nil, errors.New("TLS needs both a certificate and its key")
	}
	return c.followTLS("the TLS certificates", c.loadClientTLS)
}

// followTLS returns settings that use the files' current contents for each new connection.
func (c Config) followTLS(name string, load func(reload.ReadFile) (*tls.Config, error)) (*tls.Config, error) {
	current, err := reload.New(name, c.Logger, load)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.Get(), nil }}, err
}

func (c Config) loadClientTLS(read reload.ReadFile) (*tls.Config, error) {
	own, err := certs.Pair(read, c.TLSCertFile, c.TLSKeyFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, Certificates: []tls.Certificate{own},
		// A resumed session would skip the current certificates. Connections are few and long, so resuming saves
		// little.
		SessionTicketsDisabled: true,
	}
	if c.TLSClientCAFile == "" {
		return config, nil
	}
	// A client with no certificate passes the handshake and is refused at each call. That way it learns why, and
	// health checks still work.
	config.ClientAuth = tls.VerifyClientCertIfGiven
	config.ClientCAs, err = certs.Pool(read, c.TLSClientCAFile)
	return config, cmp.Or(err, c.checkPeersApart())
}

// checkPeersApart fails if a client could get around the access rules by posing as a broker.
func (c Config) checkPeersApart() error {
	if len(c.Peers) == 0 || c.AuthFile+c.TLSClientCAFile == "" {
		return nil
	}
	if c.PeerSecret == "" && c.PeerCAFile == "" {
		return errors.New("clients must prove who they are, so brokers must too; " +
			"give each the same --peer-secret-file, or --peer-cert, --peer-key and --peer-ca")
	}
	if c.PeerCAFile != "" && c.TLSClientCAFile != "" && c.AuthFile != "" && certs.Overlap(os.ReadFile, c.PeerCAFile, c.TLSClientCAFile) {
		return errors.New("one authority signs both brokers and clients, so any client could pose as a broker; " +
			"give the brokers their own, or a --peer-secret-file")
	}
	return nil
}
