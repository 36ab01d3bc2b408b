package names

import "crypto/sha256"

// TopicUUID returns the uuid that stands for a topic's id in Kafka's protocol.
func TopicUUID(topicID string) [16]byte {
	sum := sha256.Sum256([]byte(topicID))
	sum[0] &= 0x7f // Kafka's tools show a uuid in base64, where a first character of "-" would look like a flag.
	return [16]byte(sum[:16])
}
