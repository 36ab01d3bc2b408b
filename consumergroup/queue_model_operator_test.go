package consumergroup

import (
	"errors"
	"maps"

	"github.com/arusmq/arus/internal/errs"
)

// What an operator does to the queue of TestRandomQueueHistories.

func (c *queueClients) seek(to int64) {
	c.checkPreview(Target{"t", 0, to, false})
	clear(c.failures)
	clear(c.givenUp)
	clear(c.done)
	for offset := range to {
		c.done[offset] = true
	}
	c.epoch = c.m.lastEpoch + 1
	c.loseOldEpochs()
	c.do(Seek{Group: "g", Targets: []Target{{"t", 0, to, false}}})
}

// skip seeks forward, which leaves the epoch and every later record as they are.
func (c *queueClients) skip(to int64) {
	target := Target{"t", 0, to, true}
	c.checkPreview(target)
	for offset := range to {
		c.done[offset] = true
		c.givenUp[offset] = true // Its dead letter may be on its way.
	}
	c.loseOldEpochs()
	c.do(Seek{Group: "g", Targets: []Target{target}})
}

// checkPreview wants a preview to show as yet to be processed just the records that are neither done nor being dead-lettered.
func (c *queueClients) checkPreview(target Target) {
	moves, err := c.m.Preview(Seek{Group: "g", Targets: []Target{target}})
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	move, lettered := moves[0], c.beingDeadLettered()
	for offset := range int64(len(c.logs["t"])) {
		pending := move.Pending.Contains(offset)
		if toDo := pending || offset >= move.Cursor; toDo == (c.done[offset] || lettered[offset]) {
			c.t.Fatalf("the preview is wrong about offset %d: %+v", offset, move)
		}
	}
}

func (c *queueClients) beingDeadLettered() map[int64]bool {
	offsets := map[int64]bool{}
	for _, i := range c.m.groups["g"].intents {
		if letter := i.GetDeadLetter(); Epoch(letter.GetEpoch()) == c.epoch {
			offsets[letter.GetOffset()] = true
		}
	}
	return offsets
}

// reject has an operator reject a record. That must work just if the record is yet to be processed.
func (c *queueClients) reject(offset int64) {
	refusable := c.done[offset] || c.beingDeadLettered()[offset]
	command := c.rejecting("t", offset)
	effects, err := c.step(command)
	if errors.Is(err, errs.Unavailable) && command.Scan != nil { // The keys are being read again.
		return
	}
	if refusable != (err != nil) {
		c.t.Fatalf("rejecting offset %d: %v", offset, err)
	}
	if err == nil {
		c.givenUp[offset] = true
		c.loseOldEpochs()
		c.applyEffects(c.noteScans(effects))
	}
}

// loseOldEpochs drops the records that a seek or a rejection has taken, if only an earlier coordinator knew them to be out.
func (c *queueClients) loseOldEpochs() {
	g := c.m.groups["g"]
	maps.DeleteFunc(c.holders, func(h handle, holder string) bool {
		if h.epoch == c.epoch {
			return c.givenUp[h.offset] && g.inherited[g.members[holder]]
		}
		return g.queue.Window(uint64(h.epoch)) == nil || g.inherited[g.members[holder]]
	})
}
