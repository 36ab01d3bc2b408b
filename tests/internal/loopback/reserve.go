// Package loopback gives tests addresses on this machine, and links between them that can fail.
package loopback

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Reserve returns an address that stays free for the test while nothing listens on it.
// The port is below those that Linux and macOS give to outgoing connections and to port 0.
// Holding its UDP twin keeps other tests off it, in any process.
func Reserve(t testing.TB) string {
	t.Helper()
	const lowest, firstEphemeral = 10_000, 32_768
	var err error
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", lowest+rand.IntN(firstEphemeral-lowest))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		if err = TryListening(addr); err == nil {
			t.Cleanup(func() { claim.Close() })
			return addr
		}
		claim.Close()
	}
	t.Fatal("found no free port: ", err)
	return ""
}

// TryListening fails unless an address is free.
func TryListening(addr string) error {
	socket, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return socket.Close()
}
