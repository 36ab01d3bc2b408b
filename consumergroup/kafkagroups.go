package consumergroup

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/arusmq/arus/consumergroup/internal/kafkagroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A group of Kafka's clients is a stream group, with the same bindings and progress. Only its members differ. They are
// kept in a kafkagroup.Membership, and they fetch records without the group, so its partitions have no owner and no
// epoch. A group's members all use one protocol at a time.

// A group that Kafka's clients created loses its unused bindings once it has not changed for tidyDelay. It is then
// dropped if it has nothing left. When there are crowdedGroups or more, the delay is crowdedTidyDelay.
const (
	tidyDelay        = time.Minute
	crowdedTidyDelay = time.Second
	crowdedGroups    = maxGroups * 9 / 10
)

// A KafkaTopic is a topic that a Kafka client subscribes to or commits in, as the catalog has it.
type KafkaTopic struct {
	Name, ID   string
	Partitions int32
	UntilAcked bool
	Replaces   string // as in Binding
}

// dropsFor reports whether a group's commits would have the topic remove records.
func (t KafkaTopic) dropsFor(g *group) bool { return t.UntilAcked && g.releases() }

// binding returns the topic as a group is to read it. Its partitions have no committed offset, so the client chooses its
// start. But most clients choose the end. Where that would have the earlier records removed unread, the group gets its
// offsets at the first record instead.
func (t KafkaTopic) binding(g *group) Binding {
	return Binding{Topic: t.Name, TopicID: t.ID, Start: make([]int64, t.Partitions), Replaces: t.Replaces, byKafka: !t.dropsFor(g)}
}

// A KafkaUse is what every command that may create a group for a Kafka client has.
type KafkaUse struct {
	// Topics are bound if the group does not read them.
	Topics []KafkaTopic
	// ProducerID is as in Create.
	ProducerID uint64
}

// groupForKafka returns the group that a Kafka client may join or commit in. If there is none, it returns a new one,
// which exists only after useForKafka. So a command can still be refused.
func (s *step) groupForKafka(name string, use KafkaUse) (*group, error) {
	g, err := s.group(name)
	if errors.Is(err, errs.GroupNotFound) {
		g, err = newGroup(name), s.checkRoomFor(name)
		g.Mode, g.ProducerId, g.Config = arusv1.GroupMode_GROUP_MODE_STREAM, use.ProducerID, defaultConfig()
		g.Config.Retains, g.CreatedByMember, g.CreatedByKafka = new(false), true, true
	}
	if err != nil {
		return nil, err
	}
	if err := g.checkOpenToKafka(); err != nil {
		return nil, err
	}
	if unbound := g.unbound(use.Topics); len(unbound) > 0 {
		_, err = s.planBindings(g, Update{Bind: unbound})
	}
	return g, err
}

func (g *group) checkOpenToKafka() error {
	switch {
	case g.queue != nil:
		return errs.ModeMismatch.New("group %q is a queue; use a share consumer, or another group.id", g.name)
	case slices.ContainsFunc(g.Bindings, filtered):
		return errs.ModeMismatch.New("group %q has filters, which Kafka's clients would ignore; give them another group.id", g.name)
	}
	return nil
}

// unbound returns a binding for each of the topics that the group does not read.
func (g *group) unbound(topics []KafkaTopic) (bindings []Binding) {
	for _, t := range topics {
		if g.binding(t.Name) == nil {
			bindings = append(bindings, t.binding(g))
		}
	}
	return bindings
}

// useForKafka creates a group that groupForKafka returned, if it is new, and binds the topics.
func (s *step) useForKafka(g *group, use KafkaUse) {
	if key := strings.ToLower(g.name); s.groups[key] == nil {
		s.groups[key] = g
		s.switchProtocol(g, s.newMembership(g, kafkagroup.ClassicProtocol))
	}
	for _, t := range use.Topics {
		switch b := g.binding(t.Name); {
		case b == nil:
			s.bind(g, t.binding(g))
			g.binding(t.Name).Filters = []*arusv1.Filter{{}}
		case b.TopicId == t.Replaces:
			s.bind(g, t.binding(g))
		case b.TopicId == t.ID:
			s.growTopic(g, b, t.Partitions)
		}
	}
}

// membershipFor returns the group's membership under a protocol. If the group has another protocol and no members, it
// returns a new one, which takes effect only after switchProtocol.
func (s *step) membershipFor(g *group, protocol string) (kafkagroup.Membership, error) {
	if g.Kafka.GetProtocol() == protocol {
		return g.kafka, nil
	}
	if g.hasKafkaMembers() {
		return nil, errs.ModeMismatch.New("group %q has members with group.protocol=%s; stop them all before starting one with group.protocol=%s",
			g.name, g.Kafka.Protocol, protocol)
	}
	for _, m := range g.members {
		if m.session != 0 {
			return nil, errs.ModeMismatch.New("group %q has members that use Arus's own protocol, such as %q; stop them before starting Kafka's clients", g.name, m.id)
		}
	}
	if len(g.members) > 0 {
		return nil, errs.Unavailable.New("group %q keeps its partitions for disconnected members until their sessions end; try again", g.name)
	}
	return s.newMembership(g, protocol), nil
}

// newMembership returns one with no members, whose epochs go on from the group's last.
func (m *Machine) newMembership(g *group, protocol string) kafkagroup.Membership {
	return m.openMembership(g, &stored.KafkaGroup{Protocol: protocol, Epoch: g.Kafka.GetEpoch()})
}

// openMembership returns the membership that a header stands for, or nil if it names no protocol.
func (m *Machine) openMembership(g *group, header *stored.KafkaGroup) kafkagroup.Membership {
	switch header.GetProtocol() {
	case kafkagroup.ClassicProtocol:
		return kafkagroup.NewClassic(header, &m.kafkaBudget)
	case kafkagroup.ConsumerProtocol:
		return kafkagroup.NewConsumer(header, &m.kafkaBudget, g.assignableTopics)
	}
	return nil
}

func (g *group) assignableTopics() (topics []kafkagroup.Topic) {
	for _, b := range g.Bindings {
		if !topicMissing(b) && !names.IsRetryTopic(b.Topic) {
			topics = append(topics, kafkagroup.Topic{Name: b.Topic, UUID: names.TopicUUID(b.TopicId), Partitions: b.Partitions})
		}
	}
	return topics
}

func (s *step) switchProtocol(g *group, to kafkagroup.Membership) {
	if g.kafka != to {
		g.closeKafka()
		g.kafka, g.Kafka = to, to.Header()
		g.untidySince = s.now
		s.save(g)
	}
}

// forgetKafka makes a group with no Kafka members a native one. It keeps the epoch, so that none is used twice.
func (s *step) forgetKafka(g *group) {
	if g.kafka != nil {
		g.closeKafka()
		g.Kafka, g.CreatedByKafka = &stored.KafkaGroup{Epoch: g.Kafka.Epoch}, false
		s.save(g)
	}
}

// closeKafka discards the group's membership, which has no members, if it has one.
func (g *group) closeKafka() {
	if g.kafka != nil {
		g.kafka.Close()
		g.kafka = nil
	}
}

// flushKafka adds what a group's membership has done to the step's result.
func (s *step) flushKafka(g *group) { s.addOutput(g, g.kafka.TakeOutput()) }

func (s *step) addOutput(g *group, output kafkagroup.Output) {
	if output.HeaderChanged {
		g.untidySince = s.now
		s.save(g)
	}
	for _, m := range output.Changed {
		s.save(kafkaMember{g, m})
	}
	for _, answer := range output.Answers {
		s.emit(KafkaAnswer(answer))
	}
}

func (g *group) hasKafkaMembers() bool { return g.kafka != nil && g.kafka.Size() > 0 }

// checkNoKafkaMembers fails if the group has members that use Kafka's protocol. why says what they rule out.
func (g *group) checkNoKafkaMembers(why string) error {
	if !g.hasKafkaMembers() {
		return nil
	}
	m := g.kafka.Members()[0]
	return errs.GroupInUse.New("group %q has members that use Kafka's protocol, such as %q, %s; stop them first", g.name, cmp.Or(m.InstanceId, m.ID), why)
}

// checkKafkaMembersAllow fails if Kafka's members would ignore an update that leaves topics with these filters.
func (g *group) checkKafkaMembersAllow(filters map[string]filterSet) error {
	if !g.hasKafkaMembers() {
		return nil
	}
	for topic, set := range filters {
		switch {
		case filtered(&stored.Binding{Filters: set}):
			return g.checkNoKafkaMembers("which would ignore a filter")
		case len(set) == 0 && g.kafka.Subscribes(topic):
			return g.checkNoKafkaMembers("which would go on reading the topic")
		}
	}
	return nil
}

func (s *step) tickKafka(g *group) {
	g.kafka.Tick(s.now)
	s.flushKafka(g)
	delay := tidyDelay
	if len(s.groups) >= crowdedGroups {
		delay = crowdedTidyDelay
	}
	if g.CreatedByKafka && !g.untidySince.IsZero() && s.now.Sub(g.untidySince) >= delay {
		g.untidySince = time.Time{}
		s.tidy(g)
	}
}

// tidy unbinds the topics in which a group has neither subscribers nor offsets, and drops the group if that leaves it
// nothing. Tools make such groups under a new name for each run.
func (s *step) tidy(g *group) {
	for _, b := range slices.Clone(g.Bindings) {
		s.unbindIfUnused(g, b)
	}
	hadDeadLetters := g.LastIntent != 0
	if len(g.Bindings) == 0 && !g.hasKafkaMembers() && !hadDeadLetters && len(g.pending) == 0 {
		g.closeKafka()
		g.gone = true
		s.save(g)
		delete(s.groups, strings.ToLower(g.name))
	}
}

func (s *step) unbindIfUnused(g *group, b *stored.Binding) {
	inUse := func(p *partition) bool { return p.hasOffset() || p.mayGetOffset() }
	if !g.subscribesTo(b.Topic) && !slices.ContainsFunc(g.topics[b.TopicId], inUse) {
		s.unbind(g, b, nil)
	}
}

// subscribesTo reports whether a member of any protocol subscribes to a topic.
func (g *group) subscribesTo(topic string) bool {
	for _, m := range g.members {
		if m.subscribes(topic) {
			return true
		}
	}
	return g.kafka != nil && g.kafka.Subscribes(topic)
}
