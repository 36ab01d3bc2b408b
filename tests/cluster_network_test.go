package tests

import (
	"syscall"

	"github.com/arusmq/arus/internal/testsupport/loopback"
)

// withLinks makes each broker dial each other one through a link of its own.
func (c *cluster) withLinks() *cluster {
	for _, n := range c.nodes {
		n.links = map[uint64]*loopback.Link{}
		for _, peer := range c.others(n) {
			n.links[peer.id] = loopback.NewLink(c.t, peer.peerAddr, nil)
		}
	}
	return c
}

// isolate cuts a broker off from its peers, in both directions. Clients still reach it.
func (n *node) isolate() {
	n.unreachable = true
	for _, peer := range n.cluster.others(n) {
		for _, link := range []*loopback.Link{n.links[peer.id], peer.links[n.id]} {
			n.heals = append(n.heals, link.Cut(loopback.Out), link.Cut(loopback.Back))
		}
	}
}

func (n *node) reconnect() {
	for _, heal := range n.heals {
		heal()
	}
	n.unreachable, n.heals = false, nil
}

func (n *node) freeze() {
	n.unreachable = true
	n.Signal(syscall.SIGSTOP)
}

func (n *node) thaw() {
	n.unreachable = false
	n.Signal(syscall.SIGCONT)
}
