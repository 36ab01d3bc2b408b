package kafkaconfig

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/topicconfig"
)

// These functions convert between a topic's settings and the configs that stand for them. Where a setting cannot have
// a config's exact value, it gets the nearest one that keeps records at least as long.

func getAge(c *arusv1.TopicConfig) string {
	if c.GetRetention().GetAge() == nil {
		return "-1"
	}
	age := c.GetRetention().GetAge().AsDuration()
	millis := age.Milliseconds()
	if age%time.Millisecond != 0 {
		millis++
	}
	return text(millis)
}

func setAge(c *arusv1.TopicConfig, value string) error {
	const longest = math.MaxInt64 / int64(time.Millisecond) // about 292 years
	millis := number(value)
	if millis < 0 || millis > longest {
		c.Retention = &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}
		return nil
	}
	age := max(time.Duration(millis)*time.Millisecond, topicconfig.MinAge)
	c.Retention = &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(age)}}
	return nil
}

func keepsLongerThanDefault(c *arusv1.TopicConfig) bool {
	age := c.GetRetention().GetAge()
	return age == nil || age.AsDuration() > topicconfig.DefaultAge
}

func getSizeLimit(c *arusv1.TopicConfig) string {
	if c.GetRetentionBytes() == 0 {
		return "-1"
	}
	return text(c.GetRetentionBytes())
}

// setSizeLimit turns 0 into 1, because 0 is the lowest limit in Kafka and no limit in a TopicConfig.
func setSizeLimit(c *arusv1.TopicConfig, value string) error {
	limit := number(value)
	if limit < 0 {
		c.RetentionBytes = new(int64(0))
	} else {
		c.RetentionBytes = new(max(limit, 1))
	}
	return nil
}

func majority(c *arusv1.TopicConfig) int32 { return c.GetReplicas()/2 + 1 }

func getMajority(c *arusv1.TopicConfig) string { return text(majority(c)) }

// checkMajority fails unless a majority has as many replicas as a value of min.insync.replicas asks for. As in Kafka, a
// value above the number of replicas asks for all of them.
func checkMajority(c *arusv1.TopicConfig, value string) error {
	if min(number(value), int64(c.GetReplicas())) > int64(majority(c)) {
		return invalid("a write waits for a majority, which is %d of the topic's %d replicas", majority(c), c.GetReplicas())
	}
	return nil
}
