package partitions

import (
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/arusmq/arus/internal/vfs"
)

// Urgency says how far into the disk reserve a write may go.
type Urgency int

const (
	// Ordinary writes, such as new records, stop at the reserve.
	Ordinary Urgency = iota
	// Replicated writes, which a leader has taken already, stop at half of it.
	Replicated
	// Essential writes, such as commits and deletions, stop at a quarter of it.
	Essential
)

const (
	defaultReserve = 512 << 20
	spaceMaxAge    = 100 * time.Millisecond
)

// space estimates the free bytes: the last measurement, less what was admitted since.
type space struct {
	fs      vfs.FS
	dir     string
	reserve int64

	mu       sync.Mutex
	measured time.Time
	free     int64
	admitted int64
}

// CheckSpace admits a write of that many bytes, or returns ErrDiskFull if it
// would go into the reserve. It is cheap enough to call before every write.
func (s *Store) CheckSpace(u Urgency, bytes int) error { return s.space.admit(u, int64(bytes)) }

// Space measures the free bytes on the disk, and returns the reserve too.
func (s *Store) Space() (free, reserve int64, err error) {
	free, err = s.fs.FreeSpace(s.dir)
	return free, s.space.reserve, err
}

func (s *space) admit(u Urgency, bytes int64) error {
	floor := s.reserve
	switch u {
	case Replicated:
		floor /= 2
	case Essential:
		floor /= 4
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A refusal always rests on a fresh measurement, so freed space counts at once.
	if s.free-s.admitted-bytes < floor || s.admitted > s.reserve/16 || time.Since(s.measured) > spaceMaxAge {
		free, err := s.fs.FreeSpace(s.dir)
		if err != nil {
			return fmt.Errorf("measure the free space in %s: %w", s.dir, err)
		}
		s.measured, s.free, s.admitted = time.Now(), free, 0
	}
	if s.free-s.admitted-bytes < floor {
		return fmt.Errorf("%w: %s is free and %s is kept in reserve; free some space or shorten retention",
			ErrDiskFull, humanize.IBytes(uint64(s.free)), humanize.IBytes(uint64(floor)))
	}
	s.admitted += bytes
	return nil
}
