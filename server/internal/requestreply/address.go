package requestreply

import (
	"crypto/rand"
	"encoding/hex"
	"strconv"
	"strings"
)

// secretBytes is the size of an address's random part. Only those who can read a request know where its reply goes.
const secretBytes = 16

// newAddress returns a reply address on a broker: its node id, a dot, and random bytes in hexadecimal.
func newAddress(node uint64) string {
	var secret [secretBytes]byte
	_, _ = rand.Read(secret[:]) // It never fails.
	return strconv.FormatUint(node, 10) + "." + hex.EncodeToString(secret[:])
}

// nodeOf returns the broker that an address names, and whether the address is well formed.
func nodeOf(address string) (node uint64, ok bool) {
	digits, secret, _ := strings.Cut(address, ".")
	node, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || len(secret) != hex.EncodedLen(secretBytes) {
		return 0, false
	}
	_, err = hex.DecodeString(secret)
	return node, err == nil
}
