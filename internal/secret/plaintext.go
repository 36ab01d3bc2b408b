package secret

import (
	"net"
	"net/netip"
	"strings"
)

// A PlaintextError means that a token would cross a network unencrypted.
type PlaintextError struct{ Address string }

func (e PlaintextError) Error() string {
	return "the token would travel in the clear to " + e.Address + ", which is not a loopback address"
}

// CheckPlaintext returns a PlaintextError unless a connection to host:port stays on this machine. It does not resolve
// names, because a name could resolve to another address by the time it is dialled.
func CheckPlaintext(address string) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return PlaintextError{address}
	}
	ip, _ := netip.ParseAddr(host)
	wildcard := host == "" || ip.IsUnspecified() // net.Dial takes it to mean this machine.
	if wildcard || ip.IsLoopback() || strings.EqualFold(host, "localhost") {
		return nil
	}
	return PlaintextError{address}
}
