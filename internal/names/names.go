// Package names owns the rules for the names of topics, groups, members and producers, and the names of a group's own topics. Of
// this module it calls only errs.
package names

import (
	"regexp"
	"strings"

	"github.com/arusmq/arus/internal/errs"
)

const (
	deadLetterPrefix = "_dlq."
	retryPrefix      = "_retry."

	// A topic's name, a dash and a partition's number must fit a file name.
	maxTopic = 249
	maxGroup = maxTopic - len(retryPrefix)
)

var legal = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)

// CheckTopic checks the form of a topic's name. A reserved name passes.
func CheckTopic(name string) error { return check("topic name", name, maxTopic) }

// CheckGroup checks a group's name.
func CheckGroup(name string) error { return check("group name", name, maxGroup) }

// CheckMember checks a member's id.
func CheckMember(id string) error { return check("member id", id, maxTopic) }

func check(what, name string, longest int) error {
	switch {
	case name == "":
		return errs.InvalidName.New("the %s is empty", what)
	case len(name) > longest:
		return errs.InvalidName.New("the %s %.32q… has %d bytes; use at most %d", what, name, len(name), longest)
	case !legal.MatchString(name):
		return errs.InvalidName.New("%q is not a valid %s; use only a-z, A-Z, 0-9, '.', '_' and '-'", name, what)
	case name == "." || name == "..":
		return errs.InvalidName.New("%q is not a valid %s; choose another", name, what)
	}
	return nil
}

// DeadLetterTopic names the topic that holds a group's dead letters.
func DeadLetterTopic(group string) string { return deadLetterPrefix + group }

// DeadLetterOwner returns the group that owns a dead-letter topic. ok is false for any other topic.
func DeadLetterOwner(topic string) (group string, ok bool) {
	return strings.CutPrefix(topic, deadLetterPrefix)
}

// RetryTopic names the topic that holds a group's redriven records.
func RetryTopic(group string) string { return retryPrefix + group }

// IsRetryTopic reports whether topic is some group's RetryTopic.
func IsRetryTopic(topic string) bool { return strings.HasPrefix(topic, retryPrefix) }

// Reserved reports whether only the broker may create, write or delete topic. Case is ignored, because two topic names
// that differ only in case count as a collision.
func Reserved(topic string) bool {
	topic = strings.ToLower(topic)
	return strings.HasPrefix(topic, deadLetterPrefix) || IsRetryTopic(topic)
}
