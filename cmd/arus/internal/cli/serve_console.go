package cli

import (
	"crypto/x509"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/arusmq/arus/internal/certs"
	"github.com/arusmq/arus/server"
)

// consoleURL returns where a browser finds the console of a broker that listens on addr.
func consoleURL(config server.Config, addr string) string {
	scheme := "http"
	if config.TLSCertFile != "" {
		scheme = "https"
	}
	return (&url.URL{Scheme: scheme, Host: addressToDial(config, addr), Path: "/"}).String()
}

// addressToDial returns where a client on this machine finds a broker that listens on addr.
func addressToDial(config server.Config, addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	if net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	if config.TLSCertFile != "" {
		if own, err := certs.Pair(os.ReadFile, config.TLSCertFile, config.TLSKeyFile); err == nil {
			host = certifiedName(own.Leaf, host, config)
		}
	}
	return net.JoinHostPort(host, port)
}

// certifiedName returns a name of the broker that a browser will accept the certificate for, or else host.
func certifiedName(certificate *x509.Certificate, host string, config server.Config) string {
	advertised, _, _ := net.SplitHostPort(config.Advertise)
	names := slices.Concat([]string{host, advertised}, config.AllowedHosts, certificate.DNSNames, mapped(certificate.IPAddresses, net.IP.String))
	for _, name := range names {
		if !strings.Contains(name, "*") && certificate.VerifyHostname(name) == nil {
			return name
		}
	}
	return host
}
