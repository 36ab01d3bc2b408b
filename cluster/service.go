package cluster

import (
	"github.com/arusmq/arus/replication/multiraft"
)

// networkHandler receives the peer network's callbacks. The Raft host handles most of them.
type networkHandler struct {
	*multiraft.Host
	node *Node
}

// Expelled is called when the peers no longer accept this broker. If the broker was leaving and has been accepted
// since it started, its removal is complete and it stops normally. Otherwise it fails: it was restarted after its
// removal, or its data folder was given up.
func (h networkHandler) Expelled(cause error) {
	n := h.node
	if n.Catalog.Broker(n.ID()).GetLeaving() && n.Network.WasEverLive() {
		n.dismiss("the broker has been removed from its cluster")
	} else {
		n.fail(cause)
	}
}

// OldCopy is called when a peer has seen a later state of this data folder. The network has already closed its links,
// so the broker can no longer vote.
func (h networkHandler) OldCopy(cause error) { h.node.oldCopyGuard.markOldCopy(cause) }
