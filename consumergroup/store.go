package consumergroup

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// Prefix is the first part of every key that the groups have in Pebble.
const Prefix = "group"

// The kinds of key under group/<name>/. They sort in the order that Load needs.
const (
	kindGroup    = "group"
	kindIntent   = "intent"
	kindMember   = "member"
	kindProgress = "progress"
)

func (g *group) write(gone bool, m proto.Message, parts ...string) *stored.Change {
	key := stored.Key(append([]string{Prefix, g.name}, parts...)...)
	if gone {
		return stored.Delete(key)
	}
	return stored.Put(key, m)
}

func (g *group) change() *stored.Change { return g.write(g.gone, g.Group, kindGroup) }

func (i *intent) change() *stored.Change {
	return i.group.write(i.gone, i.Intent, kindIntent, fmt.Sprintf("%016x", i.Id))
}

func (m *member) change() *stored.Change { return m.group.write(m.gone, m.Member, kindMember, m.id) }

func (p *partition) change() *stored.Change {
	return p.group.write(p.gone, p.Progress, kindProgress, p.binding.TopicId, strconv.Itoa(int(p.index)))
}

// Load returns the groups as Pebble has them, for a coordinator that begins its
// term now, and the effects that the last one may have left undone.
//
// Every member starts out disconnected, with a full session timeout. So nobody
// is given a partition that its old owner may still be working on.
func Load(db pebble.Reader, term uint64, now time.Time) (*Machine, []Effect, error) {
	s := &step{now: now, Machine: &Machine{
		lastEpoch: Epoch(term << epochCounterBits),
		groups:    map[string]*group{},
		sessions:  map[Session]*member{},
		absent:    map[*member]time.Time{},
		revoking:  map[*partition]time.Time{},
	}}
	if err := stored.Scan(db, stored.Key(Prefix), s.load); err != nil {
		return nil, nil, err
	}
	for _, g := range inOrder(s.groups) {
		s.performNext(g)
		s.trimDeadLetters(g)
		for p := range g.partitions {
			s.trimRetries(p)
		}
	}
	return s.Machine, s.effects, nil
}

func (s *step) load(key []string, value []byte) error {
	name, kind, rest := key[0], key[1], key[2:]
	g := s.groups[strings.ToLower(name)]
	switch {
	case kind == kindGroup:
		return s.loadGroup(name, value)
	case g == nil:
		return fmt.Errorf("group %q has no record of its own", name)
	case kind == kindIntent:
		i := &intent{Intent: new(stored.Intent), group: g}
		g.intents = append(g.intents, i)
		return proto.Unmarshal(value, i.Intent)
	case kind == kindMember:
		m := &member{Member: new(stored.Member), group: g, id: rest[0]}
		err := proto.Unmarshal(value, m.Member)
		g.members[m.id], s.absent[m] = m, s.now.Add(m.sessionTimeout())
		return err
	case kind == kindProgress:
		return g.loadProgress(rest[0], rest[1], value)
	}
	return fmt.Errorf("the kind %q is unknown", kind)
}

func (s *step) loadGroup(name string, value []byte) error {
	g := newGroup(name)
	s.groups[strings.ToLower(name)] = g
	err := proto.Unmarshal(value, g.Group)
	for _, b := range g.Bindings {
		g.addPartitions(b)
	}
	return err
}

func (g *group) loadProgress(topicID, number string, value []byte) error {
	index, err := strconv.ParseInt(number, 10, 32)
	p := g.partition(topicID, int32(index))
	if err != nil || p == nil {
		return fmt.Errorf("group %q is not bound to that partition", g.name)
	}
	err = proto.Unmarshal(value, p.Progress)
	if p.Owner != "" {
		g.epochs[Epoch(p.Epoch)] = p
	}
	return err
}
