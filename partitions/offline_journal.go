package partitions

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/meta"
)

// catalogID names the catalog's log. The journal has no LogState of its own, so the catalog's is used to decide whether
// the journal's data has copies elsewhere. The catalog's log has peers whenever the broker has any.
var catalogID = ID{Topic: "@catalog", TopicID: "@catalog"}

// clearJournal replays the journal, and returns its report if it is damaged.
func (j *job) clearJournal(o RepairOptions) ([]Report, error) {
	if !j.inDataFolder {
		return nil, nil
	}
	if err := j.fs.SyncDir(j.parent); err != nil { // A killed process may have removed a journal without syncing the removal.
		return nil, err
	}
	flaws, err := journal.Replay(filecache.New(j.fs, defaultMaxOpenFiles(j.fs)), j.parent)
	reports := reportJournal(j.parent, flaws)
	if len(reports) == 0 {
		return nil, err
	}
	r := &reports[0]
	r.Err = j.giveUpJournal(r, flaws, o)
	r.Repaired = r.Err == nil
	return reports, nil
}

// giveUpJournal sets a damaged journal aside, and notes in its report where it is kept.
func (j *job) giveUpJournal(r *Report, flaws []journal.Flaw, o RepairOptions) error {
	if err := j.checkAllowed(r, o); err != nil {
		return err
	}
	if err := j.planSkip(flaws); err != nil {
		return err
	}
	kept, err := journal.SetAside(j.fs, j.parent)
	for i := range r.Damage {
		r.Damage[i].SavedTo = kept
	}
	return err
}

// skipFile holds the number of offsets that every log must skip after a damaged journal is set aside. There is no way
// to know which logs had records in the damaged part. So that no offset is used twice, every log skips as many offsets
// as those bytes could have held. A log skips after its other repairs, and the file is removed once every log is done.
const skipFile = "skip-offsets"

func (j *job) planSkip(flaws []journal.Flaw) error {
	var damagedBytes int64
	for _, f := range flaws {
		damagedBytes += f.Size
	}
	if damagedBytes == 0 { // The journal is whole, and the durable marks show which entries could not be written back.
		return nil
	}
	offsets := (damagedBytes/batch.Overhead + 1) * batch.MaxRecords
	return vfs.WriteFile(j.fs, filepath.Join(j.parent, skipFile), fmt.Appendln(nil, offsets))
}

// plannedSkip returns how many offsets the logs of a data folder have yet to skip, or 0.
func plannedSkip(fsys vfs.FS, dataDir string) (int64, error) {
	name := filepath.Join(dataDir, skipFile)
	text, err := vfs.ReadFile(fsys, name, maxSmallFile)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	offsets, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("reading %s: %w", name, err)
	}
	return offsets, nil
}

// repairAndSkip repairs every log of the data folder, and leaves a gap at its end.
func (j *job) repairAndSkip(offsets int64, o RepairOptions) (reports []Report, err error) {
	if j.ids, err = listPartitions(j.fs, j.parent); err != nil {
		return nil, err
	}
	reports, err = j.each(func(r *Report) error {
		if err := j.checkAllowed(r, o); err != nil {
			return err
		}
		if err := j.repair(r, o); err != nil {
			return err
		}
		return j.skip(r, offsets, o)
	})
	if err != nil || slices.ContainsFunc(reports, func(r Report) bool { return r.Err != nil }) {
		return reports, err
	}
	if err := j.fs.Remove(filepath.Join(j.parent, skipFile)); err != nil {
		return reports, err
	}
	return reports, j.fs.SyncDir(j.parent)
}

// skip leaves a gap of that many offsets at the end of an intact log. It may take several rounds, because a round can
// find the entry that it looks for among the whole frames of a torn tail. It then keeps that entry, and leaves no gap.
func (j *job) skip(r *Report, offsets int64, o RepairOptions) error {
	for target := r.End.Offset + offsets; r.End.Offset < target; {
		before := r.End.Index
		if err := j.extendTo(r, target, o); err != nil {
			return err
		}
		if r.End.Index <= before {
			return fmt.Errorf("%s cannot be made to skip to offset %d", r.Dir, target)
		}
	}
	return nil
}

// extendTo moves the durable mark of an intact log past its end, to offset. The log then looks damaged, and is repaired.
func (j *job) extendTo(r *Report, offset int64, o RepairOptions) error {
	state, _ := j.stateOf(r.ID) // An error is possible only with LastCopy, which allows a repair without the state.
	mark := index.Point(r.End)
	mark.Offset = offset
	mark.Index = max(mark.Index+1, state.Applied)
	if err := meta.CreateMark(j.fs, r.Dir, meta.Record{Point: mark, TopicID: r.ID.TopicID}); err != nil {
		return err
	}
	skipped := Report{ID: r.ID, Dir: r.Dir, BrokerState: r.BrokerState}
	err := j.repair(&skipped, o)
	r.End, r.Repaired = skipped.End, skipped.Repaired
	for _, d := range skipped.Damage {
		d.Cause = "the journal's damaged part may have had some of these"
		r.Damage = append(r.Damage, d)
	}
	return err
}
