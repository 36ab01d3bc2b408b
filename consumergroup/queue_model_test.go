package consumergroup

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// A queueClients is what a queue's members believe, going only by their events.
type queueClients struct {
	*queueWorld
	sessions    map[string]Session // by member id, while connected
	lastSession Session
	epoch       Epoch
	holders     map[handle]string // the member that has each record
	done        map[int64]bool    // acked or dead-lettered in this epoch, or before its start
	failures    map[int64]int32   // that were reported in this epoch
	givenUp     map[int64]bool    // rejected or skipped by an operator in this epoch
	performing  *Perform
	sent        map[uint64][]handle // the batches of dead letters, by sequence
}

type handle struct {
	epoch  Epoch
	offset int64
}

// TestRandomQueueHistories checks each grant: its key is held by no other member, all before it of that key
// are done, and it is neither done nor expired. No record expires early, or while a member has it. At the end every record is done, and Pebble has nothing left of them.
func TestRandomQueueHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &queueClients{
			queueWorld: newQueueWorld(t, nil, oneLog("")), epoch: first, sessions: map[string]Session{},
			holders: map[handle]string{}, done: map[int64]bool{}, failures: map[int64]int32{}, givenUp: map[int64]bool{}, sent: map[uint64][]handle{},
		}
		id := rapid.SampledFrom([]string{"x", "y", "z"})
		withRecord := func(act func(Session, handle)) func(*rapid.T) {
			return func(t *rapid.T) {
				if all := c.handles(); len(all) > 0 {
					if h := rapid.SampledFrom(all).Draw(t, "record"); c.sessions[c.holders[h]] != 0 {
						session := c.sessions[c.holders[h]]
						delete(c.holders, h)
						act(session, h)
					}
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"produce": func(t *rapid.T) { c.logs["t"] += rapid.StringMatching("[abc-]{1,200}").Draw(t, "keys") },
			"produce with a time to live": func(t *rapid.T) {
				c.appendExpiring(rapid.StringMatching("[abc-]{1,20}").Draw(t, "keys"), time.Duration(rapid.IntRange(1, 30).Draw(t, "seconds"))*time.Second)
			},
			"sweep": func(*rapid.T) { c.do(c.sweep()) },
			"scan": func(*rapid.T) {
				for id := range c.scans {
					effects, _ := c.answerOne(id)
					c.applyEffects(effects)
					break
				}
			},
			"join": func(t *rapid.T) {
				c.join(id.Draw(t, "id"), rapid.IntRange(1, 300).Draw(t, "prefetch"), rapid.Bool().Draw(t, "alive"))
			},
			"disconnect": func(t *rapid.T) {
				if member := id.Draw(t, "id"); c.sessions[member] != 0 {
					if rapid.Bool().Draw(t, "blamed") {
						c.do(ClientLost{Session: c.sessions[member]})
					}
					c.do(Disconnect{c.sessions[member]})
					delete(c.sessions, member)
				}
			},
			"ack": withRecord(c.ack),
			"fail": withRecord(func(session Session, h handle) {
				if h.epoch == c.epoch {
					c.failures[h.offset]++
				}
				c.do(Fail{Session: session, Epoch: h.epoch, Offset: h.offset, Reject: h.offset%5 == 0})
			}),
			"fail several":      func(t *rapid.T) { c.failSeveral(id.Draw(t, "id"), rapid.IntRange(1, 20).Draw(t, "most")) },
			"send dead letters": func(t *rapid.T) { c.send(rapid.IntRange(1, 10).Draw(t, "most")) },
			"release":           withRecord(func(session Session, h handle) { c.do(Return{Records: Records{session, h.epoch, []int64{h.offset}}}) }),
			"seek": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "rarely") == 0 {
					c.seek(rapid.Int64Range(0, int64(len(c.logs["t"]))).Draw(t, "to"))
				}
			},
			"skip": func(t *rapid.T) {
				c.skip(min(c.status().CommittedOffset+rapid.Int64Range(-3, 40).Draw(t, "ahead"), int64(len(c.logs["t"]))))
			},
			"reject": func(t *rapid.T) {
				if offset := c.status().CommittedOffset + rapid.Int64Range(0, 40).Draw(t, "ahead"); offset < int64(len(c.logs["t"])) {
					c.reject(offset)
				}
			},
			"forget keys": func(*rapid.T) {
				for _, ordered := range []bool{false, true} {
					c.do(Update{Group: "g", Config: &arusv1.GroupConfig{KeyOrder: &ordered}})
				}
			},
			"finish": func(*rapid.T) { c.finish() },
			"wait":   func(*rapid.T) { c.timeOut() },
			"fail over": func(*rapid.T) {
				clear(c.sessions)
				c.applyEffects(c.failOver())
				c.loseOldEpochs()
			},
			"": func(*rapid.T) {
				c.checkStore()
				c.checkExpiries()
			},
		})
		c.drain()
	})
}

func (c *queueClients) handles() []handle {
	return slices.SortedFunc(maps.Keys(c.holders), func(a, b handle) int { return int(a.epoch-b.epoch)<<20 + int(a.offset-b.offset) })
}

func (c *queueClients) do(command Command) {
	effects, err := c.step(command)
	if err != nil {
		c.t.Fatalf("%+v: %v", command, err)
	}
	c.applyEffects(c.noteScans(effects))
}

func (c *queueClients) forget(member string) {
	maps.DeleteFunc(c.holders, func(_ handle, holder string) bool { return holder == member })
}

func (c *queueClients) join(member string, prefetch int, alive bool) {
	c.lastSession++
	j := worker(c.lastSession, member, prefetch)
	j.ReleaseTimeout = 24 * time.Hour
	if alive {
		j.Holding = new(arusv1.Holding)
		for h, holder := range c.holders {
			if holder == member {
				j.Holding.Records = append(j.Holding.Records, &arusv1.Offsets{Epoch: uint64(h.epoch), Offsets: []int64{h.offset}})
			}
		}
	} else {
		c.forget(member)
	}
	c.sessions[member] = j.Session
	c.do(j)
}

func (c *queueClients) ack(session Session, h handle) {
	if h.epoch == c.epoch && !c.beingDeadLettered()[h.offset] { // A rejected record is done once its dead letter is stored.
		c.done[h.offset] = true
	}
	c.do(Ack{session, h.epoch, []int64{h.offset}})
}

// failSeveral has a member fail some of its records in one step, and reject every other one.
func (c *queueClients) failSeveral(member string, most int) {
	session := c.sessions[member]
	if session == 0 {
		return
	}
	command := FailEach{Refusals: map[int32]error{}}
	for _, h := range c.handles() {
		if c.holders[h] != member || len(command.Fails) == most {
			continue
		}
		delete(c.holders, h)
		if h.epoch == c.epoch {
			c.failures[h.offset]++
		}
		command.Fails = append(command.Fails, Fail{Session: session, Epoch: h.epoch, Offset: h.offset, Reject: h.offset%2 == 0})
	}
	c.do(command)
	if len(command.Refusals) > 0 {
		c.t.Fatalf("%+v", command)
	}
}

func (c *queueClients) timeOut() {
	maps.DeleteFunc(c.holders, func(_ handle, holder string) bool { return c.sessions[holder] == 0 })
	c.now = c.now.Add(10 * time.Second)
	c.do(Tick{})
}

// send stores the current batch of dead letters, as a coordinator does before it reports that.
// The topic stores a sequence once, so a batch that is sent again must have the same records.
func (c *queueClients) send(most int) {
	work := c.performing
	if work == nil {
		return
	}
	if work.Unsized {
		work.DeadLetters = work.DeadLetters[:min(most, len(work.DeadLetters))]
		work.Unsized = false
		if len(work.DeadLetters) > 1 {
			c.do(SizeBatch{Group: "g", Intent: work.Intent.Id, Size: len(work.DeadLetters)})
		}
	}
	var batch []handle
	for _, letter := range work.DeadLetters {
		batch = append(batch, handle{Epoch(letter.Epoch), letter.Offset})
	}
	earlier, repeated := c.sent[work.Sequence]
	if repeated && !slices.Equal(earlier, batch) {
		c.t.Fatalf("sequence %d was sent with %v, and then with %v", work.Sequence, earlier, batch)
	}
	c.sent[work.Sequence] = batch
}

func (c *queueClients) finish() {
	work := c.performing
	if work == nil {
		return
	}
	c.send(3)
	for _, h := range c.sent[work.Sequence] {
		if h.epoch != c.epoch {
			continue
		}
		if c.done[h.offset] && !c.givenUp[h.offset] {
			c.t.Fatalf("offset %d is dead-lettered, though it was done", h.offset)
		}
		c.done[h.offset] = true
	}
	c.performing = nil
	end := c.m.groups["g"].DeadLetterEnd
	c.do(Finish{Group: "g", Intent: work.Intent.Id, TopicID: "dlq", Offset: end, Count: len(work.DeadLetters)})
}

func (c *queueClients) hasExpired(offset int64) bool {
	l, expires := c.lifetimes[offset]
	return expires && l.StartMs+l.TTL.Milliseconds() <= c.now.UnixMilli()
}

// checkExpiries checks the records that are being dead-lettered because they expired.
func (c *queueClients) checkExpiries() {
	for _, i := range c.m.groups["g"].intents {
		letter := i.GetDeadLetter()
		if !strings.HasPrefix(letter.GetError(), "expired") {
			continue
		}
		if holder := c.holders[handle{Epoch(letter.Epoch), letter.Offset}]; holder != "" || !c.hasExpired(letter.Offset) {
			c.t.Fatalf("offset %d expired wrongly; its holder is %q", letter.Offset, holder)
		}
	}
}

func (c *queueClients) applyEffects(effects []Effect) {
	for _, effect := range effects {
		if work, ok := effect.(Perform); ok {
			c.performing = &work
		}
		notice, _ := effect.(Notice)
		if joined, ok := notice.Event.(Joined); ok {
			c.keepOnly(notice.Session, joined.Held)
		}
		granted, _ := notice.Event.(Granted)
		for _, offset := range granted.Offsets {
			c.check(granted, offset)
			for member, session := range c.sessions {
				if session == notice.Session {
					c.holders[handle{granted.Epoch, offset}] = member
				}
			}
		}
	}
}

// keepOnly has a member that joins again drop the rejected and skipped records that it may not keep.
func (c *queueClients) keepOnly(session Session, held []*arusv1.Offsets) {
	maps.DeleteFunc(c.holders, func(h handle, holder string) bool {
		kept := slices.ContainsFunc(held, func(o *arusv1.Offsets) bool { return Epoch(o.Epoch) == h.epoch && slices.Contains(o.Offsets, h.offset) })
		return c.sessions[holder] == session && !kept && (h.epoch != c.epoch || c.givenUp[h.offset])
	})
}

func (c *queueClients) check(g Granted, offset int64) {
	log := c.logs["t"]
	if g.Epoch != c.epoch || c.done[offset] || c.givenUp[offset] || c.hasExpired(offset) || g.Failures < c.failures[offset] {
		c.t.Fatalf("offset %d is granted wrongly: %+v", offset, g)
	}
	for h := range c.holders {
		if h.offset == offset || log[offset] != '-' && log[h.offset] == log[offset] {
			c.t.Fatalf("offset %d is granted while %s has offset %d", offset, c.holders[h], h.offset)
		}
	}
	for earlier := range offset {
		if log[offset] != '-' && log[earlier] == log[offset] && !c.done[earlier] {
			c.t.Fatalf("offset %d is granted before offset %d is done", offset, earlier)
		}
	}
}

func (c *queueClients) checkStore() {
	if status := c.status(); status.Lag != status.Unseen-c.doneBefore(status.Unseen) {
		c.t.Fatalf("%d records are done before offset %d: %v", c.doneBefore(status.Unseen), status.Unseen, status)
	}
	loaded, _, err := Load(c.db, 0, 0, c.now)
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	w, committed := loaded.groups["g"].topics["t"][0].window, c.status().CommittedOffset
	for offset := range int64(len(c.logs["t"])) {
		_, unsettled := w.Peek(offset)
		if settled := offset < w.Cursor() && !unsettled; settled != c.done[offset] || offset < committed && !settled {
			c.t.Fatalf("Pebble says of offset %d that settled is %v", offset, settled)
		}
	}
}

func (c *queueClients) doneBefore(end int64) (count int64) {
	for offset, done := range c.done {
		if done && offset < end {
			count++
		}
	}
	return count
}

func (c *queueClients) drain() {
	for _, member := range slices.Sorted(maps.Keys(c.sessions)) {
		c.do(Disconnect{c.sessions[member]})
	}
	clear(c.sessions)
	c.timeOut()
	c.join("last", 100, false)
	for idle := 0; idle < 7; { // That is long enough for any backoff.
		c.applyEffects(c.answer(nil))
		idle++
		if len(c.holders) > 0 || c.performing != nil {
			idle = 0
		} else {
			c.timeOut()
		}
		c.finish()
		for _, h := range c.handles() {
			delete(c.holders, h)
			c.ack(c.sessions["last"], h)
		}
	}
	if committed := c.status().CommittedOffset; len(c.done) != len(c.logs["t"]) || committed != int64(len(c.done)) {
		c.t.Fatalf("%d of %d records are done, and %d committed", len(c.done), len(c.logs["t"]), committed)
	}
	if budget := c.m.queueBudget; budget != (queue.Budget{Bytes: budget.Bytes}) {
		c.t.Fatalf("memory is still in use: %+v", budget)
	}
	for _, kind := range []string{kindIntent, kindQueued, kindFailureState} {
		if left, _ := stored.Dump(c.db, stored.Key(Prefix, "g", kind)); len(left) > 0 {
			c.t.Fatalf("Pebble still has %v", left)
		}
	}
}
