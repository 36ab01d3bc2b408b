package peer

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// CheckNodeID fails unless a broker can have this id.
func CheckNodeID(node uint64) error {
	if node < 1 || node > stored.MaxNodeID {
		return errs.InvalidRequest.New("a node id is from 1 to %d, not %d", stored.MaxNodeID, node)
	}
	return nil
}

// IsLoopback reports whether only this machine can reach an address. It does not resolve names,
// because a name could resolve differently a moment later.
func IsLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// CheckAddress fails unless others could dial an address.
func CheckAddress(address string) error {
	const maxBytes = 260
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	u, _ := url.Parse("http://" + address)
	if err != nil || number == 0 || u == nil || u.Host != address || len(address) > maxBytes {
		return errs.InvalidRequest.New("%.260q is not an address; use HOST:PORT, with a port above 0", address)
	}
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		return errs.InvalidRequest.New("%s is a wildcard, which nobody can dial; use a name or an address of the machine", address)
	}
	return nil
}
