package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/tests/chaos/history"
)

// The operations are what an operator does to groups and topics that are in use. A call that fails
// may still take effect later, since a link can hold it back. Each operation is built so that this does no harm.

// seekReach is how far from a partition's end a seek goes, at most.
const seekReach = 60

// seek moves each of its groups a few times. Some moves go back, and some forward over what is being repeated.
func seek(inj *injection) {
	f := inj.filtered
	inj.seeking.Lock() // The checker takes a group's seeks and positions to come one after another.
	defer inj.seeking.Unlock()
	inj.note("%v", groupsFor(forSeeks))
	defer inj.note("ends")
	for _, group := range groupsFor(forSeeks) {
		partition := inj.Int32N(eventPartitions)
		for range 3 {
			f.seek(group, partition, max(0, f.end(f.events, partition)-inj.Int64N(seekReach)))
			inj.sleep(between(inj.Rand, 0, pick(inj.Rand, []time.Duration{time.Millisecond, 400 * time.Millisecond})))
		}
		f.notePositions(group)
	}
}

func (f *filtered) seek(group string, partition int32, offset int64) {
	id := f.serial.Add(1)
	f.Add(history.Event{Op: history.Seeking, Who: "run", ID: id, Group: group, Partition: partition, Offset: offset})
	response, err := call(f.run, f.anyBroker().admin.SeekGroup, &arusv1.SeekGroupRequest{
		Name: group, Topic: history.Events, Partition: &partition, To: arus.AtOffset(offset).Proto(),
	})
	if err == nil {
		move := response.GetMoves()[0]
		sought := history.Event{Op: history.Sought, Who: "run", ID: id, Offset: move.GetFromOffset()}
		if move.GetForward() {
			sought.Text = history.Forward
		}
		f.Add(sought)
	}
}

// notePositions writes down a group's positions in the topic of events, if it can be described.
func (f *filtered) notePositions(group string) {
	described, _ := f.describe(group)
	for _, p := range described.GetPartitions() {
		if p.GetTopic() == history.Events {
			f.Add(history.Event{Op: history.Committed, Who: "run", Group: group, Partition: p.GetPartition(), Offset: p.GetCommittedOffset()})
		}
	}
}

// redrive hands some or all of their dead letters back to its groups, which reject them again.
func redrive(inj *injection) {
	f := inj.filtered
	inj.note("%v", groupsFor(forRedrives))
	defer inj.note("ends")
	for _, group := range groupsFor(forRedrives) {
		for range 2 {
			letters, _ := f.deadLetters(group) // Under a fault there may be none to choose from.
			request := &arusv1.RedriveDeadLettersRequest{Group: group, All: inj.IntN(2) == 0}
			var chosen []*arusv1.DeadLetter
			for _, letter := range letters {
				if request.GetAll() || inj.IntN(2) == 0 {
					chosen = append(chosen, letter)
				}
			}
			if len(chosen) > 0 {
				f.redrive(request, chosen)
			}
			inj.sleep(between(inj.Rand, 0, 500*time.Millisecond))
		}
	}
}

func (f *filtered) redrive(request *arusv1.RedriveDeadLettersRequest, letters []*arusv1.DeadLetter) {
	if !request.GetAll() {
		for _, letter := range letters {
			request.Offsets = append(request.Offsets, letter.GetOffset())
		}
	}
	f.noteLetters(history.Redriving, request.GetGroup(), letters)
	if _, err := call(f.run, f.anyBroker().admin.RedriveDeadLetters, request); err == nil {
		f.noteLetters(history.Redriven, request.GetGroup(), letters)
	}
}

func (f *filtered) deadLetters(group string) (letters []*arusv1.DeadLetter, _ error) {
	ctx, cancel := context.WithTimeout(f.ctx, callTimeout)
	defer cancel()
	for letter, err := range f.client.Admin().ListDeadLetters(ctx, group) {
		if err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
	return letters, nil
}

func (f *filtered) noteLetters(op history.Op, group string, letters []*arusv1.DeadLetter) {
	for _, letter := range letters {
		f.Add(history.Event{Op: op, Who: "run", Group: group, ID: uint64(letter.GetOffset()), Value: string(letter.GetRecord().GetValue())})
	}
}

// noteDeadLetters writes down the dead letters that a group has at the end.
func (f *filtered) noteDeadLetters(group string) {
	f.await("the dead letters of "+group+" are listed", func() error {
		letters, err := f.deadLetters(group)
		f.noteLetters(history.Remains, group, letters)
		return err
	})
}

// unbind takes the binding from a new group whose member is at work, and breaks the clients' connections so
// that it joins again. The group is never bound again, and its member stays through all later faults.
func unbind(inj *injection) {
	f := inj.filtered
	mode := pick(inj.Rand, []string{"stream", "queue"})
	group := fmt.Sprint("unbinds-", mode, "-", f.serial.Add(1))
	inj.note("%s", group)
	defer inj.note("ends")
	f.addGroup(group, modes[mode], history.Events)
	inj.sleep(between(inj.Rand, 0, time.Second))
	inj.await("group "+group+" is unbound", func() error {
		_, err := call(inj.run, inj.anyBroker().admin.UpdateGroup, &arusv1.UpdateGroupRequest{Name: group, Unbind: []*arusv1.Binding{{Topic: history.Events}}})
		if err == nil {
			return nil
		}
		described, describeErr := f.describe(group) // An earlier attempt may have done it.
		return unless(describeErr == nil && len(described.GetSummary().GetGroup().GetBindings()) == 0, "%v", err)
	})
	inj.Add(history.Event{Op: history.Unbound, Who: "run", Group: group})
	for _, target := range inj.brokers {
		target.front.Reset()
	}
	inj.sleep(time.Second)
	f.noteBindings(group)
}

// remakeTopic deletes a topic that groups are bound to, and makes it again with another number of partitions.
func remakeTopic(inj *injection) {
	f := inj.filtered
	inj.remaking.Lock()
	defer inj.remaking.Unlock()
	inj.note("%s", history.Remade)
	defer inj.note("ends")
	inj.await("the topic is deleted", func() error {
		_, err := call(inj.run, inj.anyBroker().admin.DeleteTopic, &arusv1.DeleteTopicRequest{Name: history.Remade})
		return unless(err == nil || refusedAs(err, errs.TopicNotFound), "%v", err)
	})
	inj.sleep(between(inj.Rand, 0, pick(inj.Rand, []time.Duration{time.Millisecond, 2 * time.Second})))
	if inj.IntN(2) == 0 { // Otherwise the coordinator may never see the topic missing.
		for _, group := range groupsFor(forRemakes) {
			f.noteBindings(group)
		}
	}
	f.fillRemadeTopic(1 + inj.Int32N(3))
}

// fillRemadeTopic makes that topic if it is missing, publishes to it, and waits until its groups show no lag.
// A deletion that was held back may take the topic away at any time, and then it starts over.
func (f *filtered) fillRemadeTopic(partitions int32) {
	var filled string // the id of the topic that has its records
	f.await("the groups have read the new topic", func() error {
		topic, err := f.ensureTopic(history.Remade, partitions)
		if err != nil {
			return err
		}
		if topic.GetId() != filled {
			if err := f.publish(f.anyBroker(), topic, 2*len(history.Routes)); err != nil {
				return err
			}
			filled = topic.GetId()
		}
		for _, group := range groupsFor(forRemakes) {
			err = errors.Join(err, f.behind(group, topic))
		}
		if err != nil {
			return err
		}
		if now, err := f.ensureTopic(history.Remade, partitions); now.GetId() != filled {
			return errors.Join(err, errors.New("the topic was made again meanwhile"))
		}
		for _, group := range groupsFor(forRemakes) {
			f.Add(history.Event{Op: history.CaughtUp, Who: "run", Group: group, TopicID: filled})
		}
		return nil
	})
}
