package tests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A census is all that a broker shows of its data, as lines of text. It names each
// field, so that one which a later API adds leaves the text as it is.
type census struct {
	via   *node
	lines []string
	times []time.Time // that the broker stamped
}

func takeCensus(via *node) *census {
	c := &census{via: via}
	for _, topic := range demand(via.t, via.admin.ListTopics, new(arusv1.ListTopicsRequest)).GetTopics() {
		if topic.GetName() != remindersTopic {
			c.topic(topic)
		}
	}
	for _, summary := range demand(via.t, via.admin.ListGroups, new(arusv1.ListGroupsRequest)).GetGroups() {
		c.group(summary.GetGroup())
		c.progress(summary.GetGroup().GetName())
		c.deadLetters(summary.GetGroup().GetName())
	}
	return c
}

func (c *census) add(format string, args ...any) {
	c.lines = append(c.lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (c *census) topic(topic *arusv1.Topic) {
	config := topic.GetConfig()
	retention := config.GetRetention().GetAge().AsDuration().String()
	if config.GetRetention().GetForever() {
		retention = "forever"
	} else if config.GetRetention().GetUntilAcked() {
		retention = "until-acked"
	}
	c.add("topic %s replicas=%d %v", topic.GetName(), config.GetReplicas(), config.GetPartitioner())
	c.add("retention=%s retention-bytes=%d segment-bytes=%d max-record-bytes=%d",
		retention, config.GetRetentionBytes(), config.GetSegmentBytes(), config.GetMaxRecordBytes())
	if config.GetCompact() {
		c.add("compacted tombstone-retention=%v", config.GetTombstoneRetention().AsDuration())
	}
	for _, name := range slices.Sorted(maps.Keys(topic.GetKafkaConfigs())) {
		c.add("Kafka's config %s=%s", name, topic.GetKafkaConfigs()[name])
	}
	for partition := range config.GetPartitions() {
		c.partition(topic.GetName(), partition)
	}
}

// partition gives the batches as they are stored, and then their records.
func (c *census) partition(topic string, partition int32) {
	raw := c.via.fetchToEnd(&arusv1.FetchRequest{Topic: topic, Partition: partition, Raw: true})
	c.add("partition %d start=%d end=%d", partition, raw.GetStartOffset(), raw.GetEndOffset())
	for _, b := range raw.GetBatches() {
		if b.GetCompression() != arusv1.Compression_COMPRESSION_UNSPECIFIED {
			c.add("batch at %d is %v", b.GetBaseOffset(), b.GetCompression())
		}
	}
	for _, b := range c.via.fetchToEnd(&arusv1.FetchRequest{Topic: topic, Partition: partition}).GetBatches() {
		for i, r := range b.GetRecords() {
			c.add("%d: %s", b.GetBaseOffset()+int64(i), spellRecord(r))
			c.times = append(c.times, time.UnixMilli(b.GetAppendTimeMs()))
		}
	}
}

func (c *census) group(g *arusv1.Group) {
	config := g.GetConfig()
	c.add("group %s %v max-attempts=%d backoff=%v key-order=%t retains=%t",
		g.GetName(), g.GetMode(), config.GetMaxAttempts(), config.GetBackoff().AsDuration(), config.GetKeyOrder(), config.GetRetains())
	if g.GetCreatedByMember() {
		c.add("created by a member")
	}
	if g.GetKafkaProtocol() != "" {
		c.add("Kafka's protocol %s", g.GetKafkaProtocol())
	}
	for _, b := range g.GetBindings() {
		c.add("binding %s %s", b.GetTopic(), spellFilter(b.GetFilter()))
		if b.GetTopicMissing() {
			c.add("its topic is missing")
		}
	}
}

func (c *census) progress(group string) {
	state := demand(c.via.t, c.via.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group})
	names := map[string]string{} // by member id, which is random for a classic member
	for _, m := range state.GetMembers() {
		names[m.GetId()] = cmp.Or(m.GetInstanceId(), m.GetId())
		c.add("member %s", names[m.GetId()])
		if m.GetClientId() != "" {
			c.add("client %s at %s", m.GetClientId(), m.GetClientHost())
		}
	}
	for _, p := range state.GetPartitions() {
		owner := cmp.Or(names[p.GetOwner()], p.GetOwner())
		c.add("in %s/%d committed=%d lag=%d owner=%q failures=%d error=%q",
			p.GetTopic(), p.GetPartition(), p.GetCommittedOffset(), p.GetLag(), owner, p.GetFailures(), p.GetLastError())
		if cut := p.GetCut(); cut != nil {
			c.add("cut to %d partitions at %d", cut.GetPartitionsAfter(), cut.GetOffset())
		}
		if p.GetLosses() > 0 {
			c.add("losses=%d", p.GetLosses())
		}
	}
}

func (c *census) deadLetters(group string) {
	for _, l := range demand(c.via.t, c.via.admin.ListDeadLetters, &arusv1.ListDeadLettersRequest{Group: group}).GetDeadLetters() {
		c.add("%s", spellLetter(l))
		c.times = append(c.times, l.GetTime().AsTime())
	}
}

func spellLetter(l *arusv1.DeadLetter) string {
	return fmt.Sprintf("dead letter %d from %s/%d@%d attempts=%d error=%q: %s",
		l.GetOffset(), l.GetSourceTopic(), l.GetSourcePartition(), l.GetSourceOffset(), l.GetAttempts(), l.GetError(), spellRecord(l.GetRecord()))
}

// spellRecord gives the fields that a record has, so that an empty one differs from an absent one.
func spellRecord(r *arusv1.Record) string {
	var words []string
	if r.Key != nil {
		words = append(words, "key="+spellBytes(r.Key))
	}
	if r.Value != nil {
		words = append(words, "value="+spellBytes(r.Value))
	}
	if r.GetRoute() != "" {
		words = append(words, "route="+r.GetRoute())
	}
	if r.ProducerTimeMs != nil {
		words = append(words, fmt.Sprint("time=", r.GetProducerTimeMs()))
	}
	for _, h := range r.GetHeaders() {
		words = append(words, spellHeader(h.GetName(), h.GetValue(), h.GetNullValue()))
	}
	return strings.Join(words, " ")
}

func spellHeader(name string, value []byte, null bool) string {
	if null {
		return name + ":null"
	}
	return name + ":" + spellBytes(value)
}

// spellBytes quotes bytes. A long repetition is given as "unit"*count.
func spellBytes(b []byte) string {
	text := string(b)
	if len(text) < 100 {
		return fmt.Sprintf("%q", text)
	}
	period := 1 + strings.Index(text[1:]+text, text)
	return fmt.Sprintf("%q*%d", text[:period], len(text)/period)
}

func spellFilter(f *arusv1.Filter) string {
	var words []string
	if f.GetKeyForm() != nil {
		words = append(words, "key="+spellBytes(slices.Concat([]byte(f.GetKey()), f.GetKeyBase64())))
	}
	if f.GetRoute() != "" {
		words = append(words, "route="+f.GetRoute())
	}
	if f.GetAnyHeader() {
		words = append(words, "any-of")
	}
	for _, h := range f.GetHeaders() {
		value := "*"
		if h.GetValueForm() != nil {
			value = spellBytes(slices.Concat([]byte(h.GetValue()), h.GetValueBase64()))
		}
		words = append(words, h.GetName()+":"+value)
	}
	return strings.Join(words, " ")
}
