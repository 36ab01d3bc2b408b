package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/internal/reload"
	"github.com/arusmq/arus/replication/peer"
)

// checkCluster fails if the settings about other brokers cannot work.
func (c Config) checkCluster() (err error) {
	switch {
	case len(c.Peers) > 0 && c.Peers[c.NodeID] == "":
		return fmt.Errorf("the peers must include this broker, whose node id is %d", c.NodeID)
	case len(c.Peers) > controller.MaxBrokers:
		return fmt.Errorf("a cluster has at most %d brokers, not %d", controller.MaxBrokers, len(c.Peers))
	case len(c.Peers) == 0 && c.PeerListen != "":
		return errors.New("a broker with no peers has nobody to listen for")
	case c.Advertise != "":
		err = peer.CheckAddress(c.Advertise)
	}
	for node, address := range c.Peers {
		err = cmp.Or(err, peer.CheckNodeID(node), peer.CheckAddress(address))
	}
	return cmp.Or(err, peer.CheckNodeID(cmp.Or(c.NodeID, 1)))
}

// peerTLS returns the TLS settings between brokers, or nil for cleartext.
func (c Config) peerTLS() (*tls.Config, error) {
	switch files := c.PeerCertFile + c.PeerKeyFile + c.PeerCAFile; {
	case c.PeerSecret != "" && files != "":
		return nil, errors.New("give either a peer secret or peer certificates, not both")
	case c.PeerSecret != "":
		return peer.SecretTLS(c.PeerSecret)
	case files == "":
		return nil, nil
	case c.PeerCertFile == "" || c.PeerKeyFile == "" || c.PeerCAFile == "":
		return nil, errors.New("mutual TLS between brokers needs a certificate, its key and the authority")
	}
	return c.followTLS("the peer certificates", func(read reload.ReadFile) (*tls.Config, error) {
		trust, err := peer.FileTLS(read, c.PeerCertFile, c.PeerKeyFile, c.PeerCAFile)
		return trust, cmp.Or(err, c.checkPeersApart())
	})
}

// listenForPeers opens the peer socket, or returns nil for a lone broker. Anyone who can reach that socket can rewrite
// any log, so without TLS every peer address must be on loopback.
func (c Config) listenForPeers(secure bool) (net.Listener, error) {
	if len(c.Peers) == 0 {
		return nil, nil
	}
	own := cmp.Or(c.PeerListen, c.Peers[c.NodeID])
	for _, address := range slices.AppendSeq([]string{own}, maps.Values(c.Peers)) {
		if !secure && !peer.IsLoopback(address) {
			return nil, fmt.Errorf("the peer address %s is not on loopback, so the brokers must prove who they are; "+
				"give each the same --peer-secret-file, or --peer-cert, --peer-key and --peer-ca", address)
		}
	}
	return listen(own)
}

// advertisedToKafka is advertised for Kafka's clients.
func (c Config) advertisedToKafka(listening *net.TCPAddr) string {
	if c.NoKafka {
		return ""
	}
	return cmp.Or(c.KafkaAdvertise, c.advertised(listening))
}

// advertised returns the address that clients are told, which is never a wildcard.
func (c Config) advertised(listening *net.TCPAddr) string {
	if c.Advertise == "" && !listening.IP.IsUnspecified() {
		return listening.String()
	}
	return c.Advertise
}
