package consumergroup

import (
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// A deadLetterBundle stores the dead-letter intents of one FailEach under a single key in Pebble. A queue stores no
// failure state for their records: restoreBundledFailures rebuilds that from the bundle on loading. Otherwise each
// dead letter would write and then delete two keys, which would be most of its cost.
type deadLetterBundle struct {
	group   *group
	intents []*intent // their ids are consecutive, and they are closed in order
}

// change returns the write that stores the bundle's open intents, or deletes the key if none is open. The key has the
// id of the bundle's last intent.
func (b *deadLetterBundle) change() *stored.Change {
	letters := new(stored.DeadLetters)
	saved := &stored.Intent{Work: &stored.Intent_DeadLetters{DeadLetters: letters}}
	for _, i := range b.intents {
		if i.gone {
			continue
		}
		if len(letters.Letters) == 0 {
			saved.Id, saved.BatchSize = i.Id, i.BatchSize
		}
		letters.Letters = append(letters.Letters, i.GetDeadLetter())
	}
	last := b.intents[len(b.intents)-1]
	return write(len(letters.Letters) == 0, saved, b.group.name, kindIntent, ordinal(last.Id))
}

func (b *deadLetterBundle) add(i *intent) {
	b.group, i.bundle = i.group, b
	b.intents = append(b.intents, i)
}

func (s *step) saveIntent(i *intent) {
	if i.bundle != nil {
		s.save(i.bundle)
	} else {
		s.save(i)
	}
}

// loadIntent restores what one key holds: an intent, or a bundle of them.
func (g *group) loadIntent(value []byte) error {
	saved := new(stored.Intent)
	if err := proto.Unmarshal(value, saved); err != nil {
		return err
	}
	if saved.GetDeadLetters() == nil {
		g.intents = append(g.intents, &intent{Intent: saved, group: g})
		return nil
	}
	bundle := new(deadLetterBundle)
	for n, letter := range saved.GetDeadLetters().GetLetters() {
		i := &intent{Intent: &stored.Intent{Id: saved.Id + uint64(n), Work: &stored.Intent_DeadLetter{DeadLetter: letter}}, group: g}
		if n == 0 {
			i.BatchSize = saved.BatchSize
		}
		bundle.add(i)
		g.intents = append(g.intents, i)
	}
	return nil
}

// restoreBundledFailures runs after a queue is loaded. For each bundled dead letter, it marks the queue's record as
// being dead-lettered. It skips dead letters from an epoch that a seek has ended.
func (g *group) restoreBundledFailures() {
	for _, i := range g.intents {
		if i.bundle == nil {
			continue
		}
		letter := i.GetDeadLetter()
		p := g.epochs[Epoch(letter.GetEpoch())]
		if p == nil || p.window == nil {
			continue
		}
		if r := p.window.Find(letter.GetOffset()); r != nil {
			r.FailUnsaved(&stored.FailureState{Failures: letter.GetAttempts(), LastError: letter.GetError(), Intent: i.Id})
		}
	}
}
