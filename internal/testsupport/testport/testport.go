// Package testport gives tests loopback addresses that a broker can keep across restarts. It calls no other package of
// this module.
package testport

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
	"time"
)

// Reserve returns an address that stays reserved for the test even while nothing listens on it. The port is below the
// range that Linux and macOS give to outgoing connections and to port 0. Reserve holds the UDP port of the same number,
// which stops other tests, in any process, from choosing it.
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

// Claim retries listen while its reserved address is in use. That can happen after this process has closed the socket,
// because a child that was forked meanwhile keeps it open until it calls exec.
func Claim[T any](listen func() (T, error)) (T, error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if listening, err := listen(); !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(deadline) {
			return listening, err
		}
	}
}

// TryListening fails unless an address is free.
func TryListening(addr string) error {
	syscall.ForkLock.RLock() // A child that was forked just now would keep the address for a while.
	defer syscall.ForkLock.RUnlock()
	socket, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return socket.Close()
}
