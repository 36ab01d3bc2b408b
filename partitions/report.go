package partitions

import (
	"path/filepath"
	"strings"

	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/salvage"
	"github.com/arusmq/arus/partitions/internal/segment"
)

// Report is what Inspect or Repair found in one partition, before any change.
// A damaged journal has one too, with no ID.
type Report struct {
	ID  ID
	Dir string
	// BrokerState marks the logs of the catalog and the groups, and the journal. Damage
	// there may lose changes to topics or offsets that Pebble had not synced yet.
	BrokerState bool

	Start, End Point
	Records    int64 // intact ones
	Removed    int64 // offsets whose records compaction or erasure has removed
	Size       int64 // of the .log files
	Segments   []SegmentReport

	Damage    []Damage
	Holes     []Offsets // offsets whose records earlier repairs dropped
	TornBytes int64     // an unfinished write, never acknowledged, that the next start cuts
	Journaled int64     // records past End that a crash left only in the journal, and that the next start puts back
	Repaired  bool      // Repair has fixed all of Damage

	// Err says why the partition could not be read or repaired. It does not stop the work on other partitions.
	Err error
}

// Offsets is the range [From, To).
type Offsets struct{ From, To int64 }

// Count returns the number of offsets in the range.
func (o Offsets) Count() int64 { return o.To - o.From }

// SegmentReport describes one .log file.
type SegmentReport struct {
	File             string
	Offsets          Offsets
	Entries, Records int64 // intact ones
	Size             int64
	// IndexIntact is false if an index file that the segment needs is missing or
	// fails a checksum. That is not damage: the broker rebuilds it.
	IndexIntact bool
}

// Damage is one run of wrong or missing bytes.
type Damage struct {
	File           string
	Position, Size int64 // in bytes; Size is 0 if they are missing
	Cause          string
	Lost           Offsets // empty if no record was there
	LostEntries    uint64  // including Raft's own entries, which have no records
	SavedTo        string  // the side file in which Repair has kept the bytes
}

// holdsBrokerState reports whether id is the log of the catalog or of the groups. Their names start with "@", which no
// topic's name can.
func (id ID) holdsBrokerState() bool { return strings.HasPrefix(id.Topic, "@") }

func (r *Report) describe(s *salvage.Survey, saved map[*salvage.Gap]string) {
	r.Start, r.End, r.TornBytes, r.Removed = Point(s.Start), Point(s.End), s.TornBytes, s.Removed
	for _, hole := range s.Holes {
		r.Holes = append(r.Holes, Offsets{hole[0], hole[1]})
	}
	if s.StartLost {
		r.Damage = append(r.Damage, Damage{File: filepath.Join(r.Dir, meta.StartFile), Cause: meta.ErrUnreadable.Error()})
	}
	if s.HistoryLost {
		r.Damage = append(r.Damage, Damage{File: filepath.Join(r.Dir, meta.HistoryFile), Cause: meta.ErrUnreadable.Error()})
	}
	if s.MarkLost {
		cause := meta.ErrUnreadable.Error() + ", so a loss from the very end of the log would not show"
		r.Damage = append(r.Damage, Damage{File: filepath.Join(r.Dir, meta.MarkFile), Cause: cause})
	}
	for _, seg := range s.Segments {
		file := segment.Stem(r.Dir, seg.Base) + segment.LogSuffix
		for _, gap := range seg.Gaps {
			r.Damage = append(r.Damage, Damage{
				File: file, Position: gap.Pos, Size: gap.Size, Cause: gap.Cause.Error(),
				Lost: Offsets{gap.From.Offset, gap.To.Offset}, LostEntries: gap.To.Index - gap.From.Index, SavedTo: saved[gap],
			})
		}
		if seg.Missing {
			continue
		}
		r.Records, r.Size = r.Records+seg.Records, r.Size+seg.Size
		r.Segments = append(r.Segments, SegmentReport{
			File: file, Offsets: Offsets{seg.Base, seg.Next},
			Entries: seg.Entries, Records: seg.Records, Size: seg.Size, IndexIntact: seg.IndexIntact,
		})
	}
}

// reportJournal returns one report that lists the journal's flaws, or none if it has no flaw.
func reportJournal(dataDir string, flaws []journal.Flaw) []Report {
	if len(flaws) == 0 {
		return nil
	}
	r := Report{Dir: filepath.Join(dataDir, journal.Folder), BrokerState: true}
	for _, f := range flaws {
		r.Damage = append(r.Damage, Damage{
			File: f.File, Position: f.Pos, Size: f.Size,
			Cause: f.Cause.Error() + ", so any log may lack its latest records",
		})
	}
	return []Report{r}
}
