package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// slowRelay returns an address that leads to target, slowly. It must begin before the brokers, so that it ends after them.
func slowRelay(t *testing.T, target string) string {
	link := loopback.NewLink(t, target, nil)
	link.Slow(20 * time.Millisecond)
	return link.Addr()
}

// A join that finds its member still connected counts it as lost, which uses an attempt of a record that it held alone.
func TestARefusedMembersNextJoinDoesNotOvertakeItsEnd(t *testing.T) {
	t.Parallel()
	direct := testbroker.ReservePeers(t, 2)
	config := withPeersFrom(Config{AuthFile: saveRules(t), Peers: map[uint64]string{1: slowRelay(t, direct[1]), 2: slowRelay(t, direct[2])}}, newAuthority(t))
	var brokers []visitor
	for config.NodeID = 1; config.NodeID <= 2; config.NodeID++ {
		config.PeerListen = direct[config.NodeID]
		brokers = append(brokers, startGuarded(t, config))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	for i, b := range brokers { // Either may be the coordinator.
		group := fmt.Sprint("mine-", i)
		b.redrivenAndUnbound(group, fmt.Sprint("other-", i))
		allowed := brokers[1-i].holding("consume groups mine", "consume topics other")
		b.holding("consume groups mine", "consume topics mine").join(member(group, "m")).endsUnserved()
		allowed.join(member(group, "m")).expect("hidden1")
	}
}
