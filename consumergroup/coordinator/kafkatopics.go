package coordinator

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// kafkaTopics looks up the topics that Kafka's clients name. It leaves out those that do not exist, since a client may
// subscribe to a topic before it is created.
type kafkaTopics struct {
	node *cluster.Node
	lead *leadership
}

// find returns the topics as this broker's catalog has them, in the order of the names.
func (t kafkaTopics) find(topicNames []string) (topics []consumergroup.KafkaTopic) {
	for _, name := range topicNames {
		if topic := findTopic(t.node, name); topic != nil {
			topics = append(topics, consumergroup.KafkaTopic{
				Name: name, ID: topic.GetId(), Partitions: topic.GetConfig().GetPartitions(), UntilAcked: topic.GetConfig().GetRetention().GetUntilAcked(),
			})
		}
	}
	return topics
}

// confirm is find for a group. It first has the catalog catch up, if that lacks a topic or disagrees with the group.
func (t kafkaTopics) confirm(ctx context.Context, group string, topicNames []string) ([]consumergroup.KafkaTopic, error) {
	if err := checkTopicCount(len(topicNames)); err != nil {
		return nil, err
	}
	bound := make(map[string]string, len(topicNames))
	t.lead.mu.Lock()
	for _, name := range topicNames {
		bound[name] = t.lead.machine.BoundTopicID(group, name)
	}
	t.lead.mu.Unlock()
	disagrees := func(topic consumergroup.KafkaTopic) bool {
		return bound[topic.Name] != "" && bound[topic.Name] != topic.ID
	}
	topics := t.find(topicNames)
	if len(topics) == len(topicNames) && !slices.ContainsFunc(topics, disagrees) {
		return topics, nil
	}
	if err := t.node.Sync(ctx); err != nil {
		return nil, err
	}
	topics = t.find(topicNames)
	for i, topic := range topics {
		if disagrees(topic) { // The topic was recreated.
			topics[i].Replaces = bound[topic.Name]
		}
	}
	return topics, nil
}

func checkTopicCount(count int) error {
	if count > maxBindings {
		return errs.LimitExceeded.New("a group reads at most %d topics, not %d", maxBindings, count)
	}
	return nil
}

func useOf(topics []consumergroup.KafkaTopic) consumergroup.KafkaUse {
	return consumergroup.KafkaUse{Topics: topics, ProducerID: newProducerID()}
}

const (
	maxPatternBytes = 8 << 10
	// maxCachedNames bounds a patternCache, in which each pattern also counts for a name in every 16 of its bytes.
	maxCachedNames = 200_000
)

// A patternCache remembers the topics that regular expressions match, until the catalog changes. Its zero value is
// ready, and it is safe for concurrent use.
type patternCache struct {
	mu      sync.Mutex
	catalog <-chan struct{} // that the next change of the catalog closes
	matches map[string][]string
	size    int
}

// expand returns the names of a subscription's topics, in order. The reader must be allowed each topic that is named.
// A regular expression matches only those that it is allowed, and no group's own topic.
func (c *patternCache) expand(node *cluster.Node, s kafkagroup.Subscription, reader Reader) ([]string, error) {
	for _, name := range s.Names {
		if err := reader.ReadsAll(name); err != nil {
			return nil, errors.Join(err, kerr.TopicAuthorizationFailed)
		}
	}
	if s.Regex == "" {
		return s.Names, checkTopicCount(len(s.Names))
	}
	matches, err := c.match(node, s.Regex)
	if err != nil {
		return nil, errors.Join(errs.InvalidRequest.New("the regular expression is not valid: %.200v", err), kerr.InvalidRegularExpression)
	}
	topics := slices.Clone(s.Names)
	for _, name := range matches {
		if reader.ReadsAll(name) == nil {
			topics = append(topics, name)
		}
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	return topics, checkTopicCount(len(topics))
}

func (c *patternCache) match(node *cluster.Node, pattern string) (matches []string, err error) {
	catalog := node.Catalog.Changed()
	c.mu.Lock()
	matches, cached := c.matches[pattern]
	cached = cached && c.catalog == catalog
	c.mu.Unlock()
	if cached {
		return matches, nil
	}
	matchesWhole, err := compilePattern(pattern)
	if err != nil {
		return nil, err
	}
	matches = nil
	for _, topic := range node.Catalog.Topics() {
		if name := topic.GetName(); !names.Reserved(name) && matchesWhole(name) {
			matches = append(matches, name)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.catalog != catalog || c.size > maxCachedNames {
		c.catalog, c.matches, c.size = catalog, map[string][]string{}, 0
	}
	c.matches[pattern] = matches
	c.size += 1 + len(pattern)/16 + len(matches)
	return matches, nil
}

// compilePattern returns a function that reports whether a pattern matches the whole of a name, as Kafka requires.
// Kafka's syntax is RE2's, as is Go's.
func compilePattern(pattern string) (func(string) bool, error) {
	if len(pattern) > maxPatternBytes {
		return nil, errs.InvalidRequest.New("it has %d bytes, over the limit of %d", len(pattern), maxPatternBytes)
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	compiled.Longest()
	return func(name string) bool { return len(compiled.FindString(name)) == len(name) }, nil
}
