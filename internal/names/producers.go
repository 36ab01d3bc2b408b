package names

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

// A generated producer's name is "@", a hash of the principal that it was made for, a dot and a random part. No name that
// a user chooses has that form.
var generatedProducer = regexp.MustCompile(`^@[0-9a-f]{24}\.[a-z2-7]{16}$`)

// CheckProducer checks a producer's name that a user has chosen.
func CheckProducer(name string) error { return check("producer name", name, maxTopic) }

// GenerateProducer returns a new producer's name that belongs to a principal.
func GenerateProducer(principal string) string {
	return generatedPrefix(principal) + strings.ToLower(rand.Text()[:16])
}

// IsGeneratedProducer reports whether a name has the form that GenerateProducer gives.
func IsGeneratedProducer(name string) bool {
	return strings.HasPrefix(name, "@") && generatedProducer.MatchString(name)
}

// IsGeneratedFor reports whether a producer's name was generated for a principal.
func IsGeneratedFor(name, principal string) bool {
	return IsGeneratedProducer(name) && strings.HasPrefix(name, generatedPrefix(principal))
}

// GeneratedOwner returns the part of a generated name that stands for its principal. ok is false for any other name.
func GeneratedOwner(name string) (owner string, ok bool) {
	owner, _, _ = strings.Cut(name, ".")
	return owner, IsGeneratedProducer(name)
}

func generatedPrefix(principal string) string {
	hash := sha256.Sum256([]byte(principal))
	return "@" + hex.EncodeToString(hash[:12]) + "."
}
