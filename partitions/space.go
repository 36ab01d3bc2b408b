package partitions

import (
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/arusmq/arus/internal/vfs"
)

// Urgency says how much of the disk reserve, the free space that ordinary writes must leave, a write is allowed to use.
// Each kind of write below is refused at a lower level of free space than the kind before, so it always leaves room for
// the later kinds.
type Urgency int

const (
	// Ordinary writes, such as new records, stop at the reserve.
	Ordinary Urgency = iota
	// Replicated writes, which are a follower's copies of Ordinary writes, stop at half of the reserve.
	Replicated
	// DeadLetter writes, which are dead letters and redriven records, stop at 3/8 of the reserve.
	DeadLetter
	// ReplicatedDeadLetter writes, which are a follower's copies of DeadLetter writes, stop at 5/16 of the reserve.
	ReplicatedDeadLetter
	// Essential writes, such as commits and acks, stop at a quarter of the reserve.
	Essential
	// Reclaiming writes, such as deletions and trims, stop at 1/32 of the reserve, which is left for Pebble.
	Reclaiming
)

// floor returns the free space below which a write of this urgency is refused.
func (u Urgency) floor(reserve int64) int64 {
	switch u {
	case Replicated:
		return reserve / 2
	case DeadLetter:
		return reserve / 8 * 3
	case ReplicatedDeadLetter:
		return reserve / 16 * 5
	case Essential:
		return reserve / 4
	case Reclaiming:
		return reserve / 32
	}
	return reserve
}

const (
	defaultReserve = 512 << 20
	spaceMaxAge    = 100 * time.Millisecond
)

// space estimates the free bytes as the last measurement minus the bytes admitted since.
type space struct {
	fs      vfs.FS
	dir     string
	reserve int64

	mu       sync.Mutex
	measured time.Time
	free     int64
	admitted int64
}

// CheckSpace admits a write of that many bytes, or returns ErrDiskFull if the write would use more of the reserve than
// its urgency allows. It is cheap enough to call before every write.
func (s *Store) CheckSpace(u Urgency, bytes int) error { return s.space.admit(u, int64(bytes)) }

// Room measures how many bytes of writes of an urgency the disk has room for. That may be negative.
func (s *Store) Room(u Urgency) (int64, error) {
	free, err := s.fs.FreeSpace(s.dir)
	return free - u.floor(s.space.reserve), err
}

// Space measures the free bytes on the disk, and returns the reserve too.
func (s *Store) Space() (free, reserve int64, err error) {
	free, err = s.fs.FreeSpace(s.dir)
	return free, s.space.reserve, err
}

func (s *space) admit(u Urgency, bytes int64) error {
	floor := u.floor(s.reserve)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Measure again before any refusal, so that space that has been freed counts at once.
	if s.free-s.admitted-bytes < floor || s.admitted > s.reserve/16 || time.Since(s.measured) > spaceMaxAge {
		free, err := s.fs.FreeSpace(s.dir)
		if err != nil {
			return fmt.Errorf("measure the free space in %s: %w", s.dir, err)
		}
		s.measured, s.free, s.admitted = time.Now(), free, 0
	}
	if s.free-s.admitted-bytes < floor {
		advice := "free some space, delete a topic, purge dead letters or shorten retention"
		if u == Reclaiming {
			advice = "remove other files from the disk"
		}
		return fmt.Errorf("%w: %s is free and %s is kept in reserve; %s",
			ErrDiskFull, humanize.IBytes(uint64(s.free)), humanize.IBytes(uint64(floor)), advice)
	}
	s.admitted += bytes
	return nil
}
