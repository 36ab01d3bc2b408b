package flagval

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/input"
)

// NodeID parses a broker's id.
func NodeID(s string) (uint64, error) {
	id, err := strconv.ParseUint(input.Trim(s), 10, 16)
	if err != nil || id == 0 {
		return 0, errors.New("a node id is a whole number from 1 to 65535")
	}
	return id, nil
}

var hostName = regexp.MustCompile(`^[\w.-]{1,253}$`)

// Address parses a HOST:PORT that others are to dial. Two spellings of one address give one result.
func Address(s string) (string, error) {
	s, err := input.Clean(s)
	if err != nil {
		return "", err
	}
	host, portText, _ := net.SplitHostPort(s)
	port, err := strconv.ParseUint(portText, 10, 16)
	ip, _ := netip.ParseAddr(host)
	switch {
	case err != nil:
		return "", errors.New("use HOST:PORT, such as 10.0.0.1:7451")
	case port == 0:
		return "", errors.New("nobody can dial port 0; name a fixed port")
	case host == "" || host == "*" || ip.WithZone("").Unmap().IsUnspecified():
		return "", errors.New("nobody can dial a wildcard host; name the broker's own")
	case ip.IsValid():
		host = ip.Unmap().String()
	case hostName.MatchString(host):
		host = strings.ToLower(host)
	default:
		return "", errors.New("the host is neither a name nor an IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// Peer parses ID=HOST:PORT.
func Peer(s string) (id uint64, address string, err error) {
	idText, address, ok := strings.Cut(s, "=")
	if !ok {
		return 0, "", errors.New("use ID=HOST:PORT, such as 1=10.0.0.1:7451")
	}
	if id, err = NodeID(idText); err != nil {
		return 0, "", err
	}
	address, err = Address(address)
	return id, address, err
}

// Peers is a flag of peer addresses by node id. It can be repeated, or given several with commas.
type Peers map[uint64]string

var spacedEquals = regexp.MustCompile(`[\s\pZ]*=[\s\pZ]*`)

// Set adds the peers in s. No id and no address may come twice.
func (p *Peers) Set(s string) error {
	if *p == nil {
		*p = Peers{}
	}
	items, err := Items(spacedEquals.ReplaceAllString(s, "="))
	if err != nil {
		return err
	}
	for _, item := range items {
		id, address, err := Peer(item)
		if err != nil && len(items) > 1 {
			return fmt.Errorf("in %.64q: %w", item, err)
		} else if err != nil {
			return err
		}
		for other, taken := range *p {
			switch {
			case other == id:
				return fmt.Errorf("node %d is there twice; give each broker an id of its own", id)
			case taken == address:
				return fmt.Errorf("nodes %d and %d both have the address %s; give each its own", other, id, address)
			}
		}
		(*p)[id] = address
	}
	return nil
}

// String returns the peers as Set reads them.
func (p *Peers) String() string {
	var items []string
	for _, id := range slices.Sorted(maps.Keys(*p)) {
		items = append(items, fmt.Sprintf("%d=%s", id, (*p)[id]))
	}
	return strings.Join(items, ",")
}

// Type names the kind of value.
func (*Peers) Type() string { return "map" }
