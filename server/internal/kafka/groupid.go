package kafka

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

// Kafka allows any character in a group's id, but a group's name here is also part of its topics' names. So an id with
// other characters than a name may have is escaped: each such byte becomes "_x" and two hex digits, and the name ends
// with escapedSuffix. For example, "billing#0" is the group "billing_x230.kafka-id". Access rules go by that name.
const escapedSuffix = ".kafka-id"

var escapedByte = regexp.MustCompile(`_x[0-9a-f]{2}`)

func isNameByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '.' || b == '_' || b == '-'
}

// groupName returns the name of the group that a Kafka client means by an id. No two ids have the same.
func groupName(id string) string {
	plain := !strings.HasSuffix(id, escapedSuffix)
	for i := range len(id) {
		plain = plain && isNameByte(id[i])
	}
	if plain {
		return id
	}
	var name strings.Builder
	for i := range len(id) {
		if isNameByte(id[i]) && !strings.HasPrefix(id[i:], "_x") {
			name.WriteByte(id[i])
		} else {
			fmt.Fprintf(&name, "_x%02x", id[i])
		}
	}
	return name.String() + escapedSuffix
}

// groupID is the inverse of groupName. A name that no id has, which only a native client can choose, is kept as it is.
func groupID(name string) string {
	escaped, found := strings.CutSuffix(name, escapedSuffix)
	if !found {
		return name
	}
	id := escapedByte.ReplaceAllStringFunc(escaped, func(escape string) string {
		b, _ := hex.DecodeString(escape[len("_x"):]) // The pattern has only hex digits there.
		return string(b)
	})
	if groupName(id) != name {
		return name
	}
	return id
}

// producerName returns the name of the producer that a transactional id stands for. It is escaped as a group's id is.
func producerName(transactionalID string) string { return groupName(transactionalID) }

// transactionalID is the inverse of producerName.
func transactionalID(name string) string { return groupID(name) }
