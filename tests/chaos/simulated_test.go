package chaos

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/server"
	"github.com/arusmq/arus/tests/chaos/history"
)

// A machine is a simulated broker's disk and clock.
type machine struct {
	seed uint64
	disk atomic.Pointer[simdisk.Disk]
	skew atomic.Int64 // of the clock
	lag  atomic.Int64 // added to each fsync
	free atomic.Int64
}

const plenty = 1 << 40

func newMachine(seed uint64) *machine {
	m := &machine{seed: seed}
	m.changeDisk()
	m.free.Store(plenty)
	return m
}

func (m *machine) changeDisk() {
	m.seed += 1 << 32
	m.disk.Store(simdisk.New(m.seed))
}

func (m *machine) now() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) }

// A mount is a disk as one life of a broker has it. Its fsyncs take time, so that a cut finds some under way.
type mount struct {
	*simdisk.Disk
	*machine
}

func (m mount) FreeSpace(string) (int64, error) { return m.free.Load(), nil }

func (m mount) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := m.Disk.Open(name, mode)
	if err != nil {
		return nil, err
	}
	return slowFile{f, m.machine}, nil
}

type slowFile struct {
	vfs.File
	*machine
}

func (f slowFile) Sync() error {
	time.Sleep(rand.N(2*time.Millisecond) + time.Duration(f.lag.Load()))
	return f.File.Sync()
}

// simulate is `arus serve` in this process.
func (b *broker) simulate() *life {
	simulated := testbroker.New(b.run.t, server.Config{
		Listen: b.addr, Advertise: b.front.Addr(), NodeID: b.id, Peers: b.peers(),
		DiskReserveBytes: diskReserve, DrainTimeout: drainTimeout, Logger: slog.New(slog.NewTextHandler(b.log, nil)),
		KafkaSessionTimeout: history.SessionTimeout,
	})
	simulated.Disk, simulated.Clock = mount{b.sim.disk.Load(), b.sim}, b.sim.now
	simulated.Config.Logger.Info("starting")
	s, err := simulated.Open()
	if err != nil {
		return failedStart(err)
	}
	halted, halt := context.WithCancel(context.Background())
	draining, drain := context.WithCancel(halted)
	l := &life{ended: make(chan struct{}), halt: halt, drain: drain}
	go func() {
		select {
		case l.err = <-s.Failed():
		case <-s.Dismissed():
		case <-draining.Done():
		}
		l.err = errors.Join(l.err, s.Shutdown(halted))
		close(l.ended)
	}()
	return l
}

// crash ends simulated brokers at one instant, in the midst of what one of them is writing. With
// the power they lose what was not synced. They stay unplugged until plug is called.
//
// A server in this process cannot be killed. So it is cut off from everyone, and then shuts down on
// a copy of its disk that is thrown away.
func crash(random *rand.Rand, brokers []*broker, power bool) (plug func()) {
	var plugs healing
	unplug := sync.OnceFunc(func() {
		for _, b := range brokers {
			plugs.add(b.front.Unplug())
			for peer, link := range b.links {
				plugs.add(link.Unplug(), peer.links[b].Unplug())
			}
		}
	})
	first, found := pick(random, brokers), make(chan *simdisk.Disk, 1)
	arm := first.sim.disk.Load().KillAfter
	if power {
		arm = first.sim.disk.Load().CutPowerAfter
	}
	arm(1+random.IntN(50), func(disk *simdisk.Disk) {
		unplug()
		found <- disk
	})
	disks := map[*broker]*simdisk.Disk{}
	select {
	case disks[first] = <-found:
	case <-time.After(200 * time.Millisecond): // It is writing nothing.
		unplug()
	}
	for _, b := range brokers {
		if disks[b] == nil {
			disks[b] = b.sim.disk.Load().CutPower()
		}
	}
	for b, disk := range disks {
		b.life.kill()
		b.sim.disk.Store(disk)
	}
	return plugs.heal
}

// crashDuringRecovery starts an unplugged broker, and cuts its power again as it recovers.
func (b *broker) crashDuringRecovery(random *rand.Rand) {
	disk, found := b.sim.disk.Load(), make(chan *simdisk.Disk, 1)
	disk.CutPowerAfter(1+random.IntN(80), func(cut *simdisk.Disk) { found <- cut })
	b.start()
	b.life.kill()
	select {
	case disk = <-found:
	default:
		disk = disk.CutPower()
	}
	b.sim.disk.Store(disk)
}
