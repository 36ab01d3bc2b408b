package arus

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/secret"
)

// parseServers returns the addresses as host:port, and whether the client is to use TLS. Either all addresses use TLS
// or none does, so that a failover cannot send a token in the clear.
func (cfg *Config) parseServers() (addrs []string, secure bool, err error) {
	servers, cleartext := cfg.Servers, ""
	if len(servers) == 0 {
		servers = []string{DefaultServer}
	}
	secure = cfg.TLS != nil
	for _, server := range servers {
		if strings.ContainsAny(server, "@?#") { // The error does not quote the address, which might hold a secret.
			return nil, false, ErrInvalidRequest.errorf("a broker's address has no user, password or query; give a token by itself")
		}
		scheme, addr := splitScheme(server)
		if !validAddress(addr) {
			return nil, false, ErrInvalidRequest.errorf("%q is not a broker's address; give host:port, such as %s, or https://host:port", server, DefaultServer)
		}
		if scheme == "http" {
			cleartext = server
		}
		addrs, secure = append(addrs, addr), secure || scheme == "https"
	}
	if secure && cleartext != "" {
		return nil, false, ErrInvalidRequest.errorf("%q is cleartext, but the client has TLS settings or an https address; use https for all", cleartext)
	}
	return addrs, secure, nil
}

// checkAllLoopback fails if a token that goes to one of these addresses without TLS would leave the machine.
func checkAllLoopback(addrs []string) error {
	for _, addr := range addrs {
		if err := secret.CheckPlaintext(addr); err != nil {
			return ErrInvalidRequest.errorf("%v; use an https:// address, or set AllowPlaintextTokens", err).causedBy(err)
		}
	}
	return nil
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// splitScheme splits an http or https URL into its scheme and host:port. It returns any other text unchanged, with an
// empty scheme.
func splitScheme(server string) (scheme, addr string) {
	u, err := url.Parse(server)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" || u.Path != "" && u.Path != "/" {
		return "", server
	}
	return u.Scheme, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

func validAddress(addr string) bool {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return false
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return false
	}
	u, err := url.Parse(baseURL("http", addr))
	return err == nil && u.Host == addr
}

func baseURL(scheme, addr string) string { return (&url.URL{Scheme: scheme, Host: addr}).String() }
