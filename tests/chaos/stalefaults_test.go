package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/tests/chaos/history"
)

// These faults leave one broker with state that is out of date, while the others go on.

// fillOneDisk leaves a broker no room to apply the catalog, and grows a new topic through another.
// Every broker is then asked to place keys, to count the partitions and to read the topic.
func fillOneDisk(inj *injection) {
	const before, after = 3, 6
	f := inj.filtered
	inj.filling.Lock()
	defer inj.filling.Unlock()
	order := inj.Perm(inj.size)
	full, other := inj.brokers[order[0]], inj.brokers[order[1]]
	topic := f.awaitTopic(fmt.Sprint("grown-", f.serial.Add(1)), before)
	inj.throughEach(func(through *broker) { _ = f.publish(through, topic, 4*before) })

	inj.note("%v, while %s grows", full, topic.GetName())
	full.sim.free.Store(0)
	defer full.sim.free.Store(plenty)
	inj.sleep(between(inj.Rand, time.Second, 2*time.Second)) // A broker looks at its free space only now and then.
	// With another broker down there may be no majority until this disk has room, so the call is not awaited.
	_, err := call(inj.run, other.admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: topic.GetName(), Config: &arusv1.TopicConfig{Partitions: new(int32(after))}})
	if err != nil {
		inj.note("ends, since it did not grow: %v", err)
		return
	}
	inj.Add(history.Event{Op: history.Grown, Who: "run", Topic: topic.GetName(), Count: after})
	inj.throughEach(func(through *broker) { _ = f.publish(through, topic, 4*after) })
	inj.throughEach(
		func(through *broker) { f.countPartitions(through, topic) },
		func(through *broker) { f.readAll(through, topic) },
	)
	inj.await(fmt.Sprint(full, " knows the new count or says that it is not ready"), func() error {
		return unless(!full.ready() || f.countPartitions(full, topic) == after, "it does neither")
	})
	inj.note("ends")
}

// throughEach does each of these things through each broker, all at once.
func (r *run) throughEach(actions ...func(*broker)) {
	var calls sync.WaitGroup
	for _, b := range r.brokers {
		for _, action := range actions {
			calls.Go(func() { action(b) })
		}
	}
	calls.Wait()
}

// countPartitions writes down and returns how many partitions a broker shows. It returns 0 if the broker refuses.
func (f *filtered) countPartitions(through *broker, topic *arusv1.Topic) int {
	metadata, err := call(f.run, through.api.Metadata, &arusv1.MetadataRequest{Topic: topic.GetName()})
	if err != nil {
		return 0
	}
	count := int(metadata.GetTopic().GetConfig().GetPartitions())
	f.Add(history.Event{Op: history.Counted, Who: through.String(), Topic: topic.GetName(), Count: count})
	return count
}

// readAll reads a topic to its end through a broker. It writes down nothing if the read fails.
func (f *filtered) readAll(through *broker, topic *arusv1.Topic) {
	ctx, cancel := context.WithTimeout(f.ctx, callTimeout/2) // The library keeps trying a broker that refuses.
	defer cancel()
	client := f.newClient(through)
	defer client.Close()
	reader, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{topic.GetName()}, StopAtEnd: true})
	if err != nil {
		return
	}
	defer reader.Close()
	count := 0
	for _, err := range reader.All(ctx) {
		if err != nil {
			return
		}
		count++
	}
	f.Add(history.Event{Op: history.ReadAll, Who: through.String(), Topic: topic.GetName(), Count: count})
}

// ready reports whether the broker's readiness check succeeds.
func (b *broker) ready() bool {
	response, err := (&http.Client{Timeout: callTimeout}).Get("http://" + b.addr + "/readyz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// restoreOldCopy copies the victim's folder while it is down, starts it, and later puts the copy back.
func restoreOldCopy(inj *injection) {
	inj.copying.Lock()
	defer inj.copying.Unlock()
	inj.awaitHealthy()
	victim, release := inj.take(inj.victim)
	up := inj.down(victim)
	restore := victim.copyFolder()
	up()
	release()

	inj.awaitHealthy() // Only a peer that has seen the later start can tell that the copy is old.
	if inj.IntN(3) == 0 {
		inj.restoreAlone(restore)
	} else {
		inj.restoreBesideALaggard(restore)
	}
	inj.awaitHealthy()
	victim.noteSetAside()
	inj.note("ends")
}

func (inj *injection) restoreAlone(restore func()) {
	victim, release := inj.take(inj.victim)
	defer release()
	defer inj.down(victim)()
	restore()
}

// restoreBesideALaggard is the order of events in which an old copy's vote loses records. They are acknowledged
// while one broker is down. That broker and the old copy then run for a while without the others, which have them.
func (inj *injection) restoreBesideALaggard(restore func()) {
	for _, target := range inj.brokers {
		target.busy.Lock()
		defer target.busy.Unlock()
	}
	others := slices.DeleteFunc(slices.Clone(inj.brokers), func(other *broker) bool { return other == inj.victim })
	laggard := pick(inj.Rand, others)
	inj.note("%v, beside %v", inj.victim, laggard)
	startLaggard := inj.down(laggard)
	inj.sleep(between(inj.Rand, time.Second, 2*time.Second))

	startVictim := inj.down(inj.victim)
	for _, other := range others {
		if other != laggard {
			defer inj.down(other)()
		}
	}
	restore()
	startVictim()
	startLaggard()
	inj.sleep(between(inj.Rand, 2*time.Second, 4*time.Second))
}

// copyFolder copies the folder of a broker that is down, and returns what puts the copy back when it is down again.
// That does nothing if the operator has had to empty the folder meanwhile, since the cluster then knows it as another.
func (b *broker) copyFolder() (restore func()) {
	putBack, wipes := b.saveFolder(), b.wipes
	return func() {
		if b.wipes != wipes {
			return
		}
		if err := putBack(); err != nil {
			b.run.t.Error(err)
		}
		b.run.Add(history.Event{Op: history.Restored, Who: b.String()})
	}
}

func (b *broker) saveFolder() (putBack func() error) {
	if b.sim != nil {
		saved := b.sim.disk.Load().CutPower()
		return func() error {
			b.sim.disk.Store(saved)
			return nil
		}
	}
	_, dir := b.folder()
	saved := dir + ".copy"
	copyErr := errors.Join(os.RemoveAll(saved), exec.Command("cp", "-a", dir, saved).Run())
	return func() error { return errors.Join(copyErr, os.RemoveAll(dir), os.Rename(saved, dir)) }
}

// noteSetAside writes down each folder of old data that has appeared in the broker's since the last look.
func (b *broker) noteSetAside() {
	b.busy.Lock()
	defer b.busy.Unlock()
	disk, dir := b.folder()
	names, _ := disk.List(dir) // An emptied folder may be gone.
	for _, name := range names {
		if strings.HasPrefix(name, "old-copy.") && !slices.Contains(b.setAside, name) {
			b.setAside = append(b.setAside, name)
			b.run.Add(history.Event{Op: history.SetAside, Who: b.String(), Text: name})
		}
	}
}
