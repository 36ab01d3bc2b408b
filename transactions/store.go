package transactions

import (
	"errors"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// The kinds of key under a name. The first sorts before the others, as Load needs.
const (
	kindState      = "@state"
	kindCheckpoint = "checkpoint"
	kindGroup      = "group"
	kindLog        = "log"
)

func key(name string, parts ...string) []byte {
	return stored.Key(append([]string{stored.GroupsPrefix, stored.ProducersName, name}, parts...)...)
}

func (s *step) save(p *producer) {
	s.Changes = append(s.Changes, stored.Put(key(p.name(), kindState), p.NamedProducer))
}

// Load returns the producers as Pebble has them, for a coordinator that begins its term now. It also returns the transactions
// whose markers the previous coordinator might not have written.
func Load(db pebble.Reader, term uint64, now time.Time) (*Machine, []Ending, error) {
	m := &Machine{
		lastEpoch: term << epochCounterBits, producers: map[string]*producer{}, generatedBy: map[string]int{}, deadlines: map[*producer]time.Time{},
	}
	if err := stored.Scan(db, stored.Key(stored.GroupsPrefix, stored.ProducersName), m.load); err != nil {
		return nil, nil, err
	}
	var endings []Ending
	for _, p := range m.producers {
		p.idleSince = now
		switch {
		case p.Ending != nil:
			endings = append(endings, p.ending())
		case p.isOpen(): // If this clock is behind the last coordinator's, the transaction gets no more than its whole timeout again.
			m.deadlines[p] = time.UnixMilli(min(p.StartedMs, now.UnixMilli())).Add(p.timeout())
		}
	}
	return m, endings, nil
}

func (m *Machine) load(key []string, value []byte) error {
	if len(key) < 2 {
		return errUnknownKey
	}
	name, kind, rest := key[0], key[1], strings.Join(key[2:], "/")
	p := m.producers[name]
	switch {
	case kind == kindState:
		p = &producer{NamedProducer: new(stored.NamedProducer), participants: map[participant]bool{}}
		m.producers[name] = p
		m.countName(name, 1)
		return proto.Unmarshal(value, p.NamedProducer)
	case p == nil:
		return errors.New("the producer has no state of its own")
	case kind == kindCheckpoint:
		var checkpoint stored.ProducerCheckpoint
		err := proto.Unmarshal(value, &checkpoint)
		p.checkpoint = checkpoint.GetValue()
		m.checkpointBytes += len(p.checkpoint)
		return err
	case kind == kindLog, kind == kindGroup:
		m.addParticipant(p, participant{kind, rest})
		return nil
	}
	return errUnknownKey
}

var errUnknownKey = errors.New("this version of Arus knows no key of that form")
