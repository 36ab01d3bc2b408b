package server

import (
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// lagging is a slow network.
type lagging struct{ io.Writer }

func (w lagging) Write(p []byte) (int, error) {
	time.Sleep(20 * time.Millisecond)
	return w.Writer.Write(p)
}

// slowRelay returns an address that leads to target, slowly. It must begin before the brokers, so that it ends after them.
func slowRelay(t *testing.T, target string) string {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	var tasks sync.WaitGroup
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(lagging{to}, from)
		_ = to.Close()
	}
	tasks.Go(func() {
		for near, err := socket.Accept(); err == nil; near, err = socket.Accept() {
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			tasks.Go(func() { pass(far, near) })
			tasks.Go(func() { pass(near, far) })
		}
	})
	t.Cleanup(func() {
		_ = socket.Close()
		tasks.Wait()
	})
	return socket.Addr().String()
}

// A join that finds its member still connected takes it for lost, which costs a lone record an attempt.
func TestARefusedMembersNextJoinDoesNotOvertakeItsEnd(t *testing.T) {
	t.Parallel()
	direct := peerAddresses(t, 2)
	config := Config{AuthFile: saveRules(t), Peers: map[uint64]string{1: slowRelay(t, direct[1]), 2: slowRelay(t, direct[2])}}.withPeersFrom(newAuthority(t))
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
