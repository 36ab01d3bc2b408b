package partitions

import (
	"errors"
	"path/filepath"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/partitions/internal/filecache"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/salvage"
)

// catalogID names the catalog's log. It has peers if the broker has any.
var catalogID = ID{Topic: "@catalog", TopicID: "@catalog"}

// clearJournal replays the journal, and returns its report if it is damaged.
func (j *job) clearJournal(o RepairOptions) ([]Report, error) {
	if !j.inDataFolder {
		return nil, nil
	}
	if err := j.fs.SyncDir(j.parent); err != nil { // A killed process may have removed a journal, and not durably.
		return nil, err
	}
	flaws, err := journal.Replay(filecache.New(j.fs, fileShare(j.fs)), j.parent)
	reports := reportJournal(j.parent, flaws)
	if len(reports) == 0 {
		return nil, err
	}
	r := &reports[0]
	if r.Err = j.checkAllowed(r, o); r.Err != nil {
		return reports, nil
	}
	if r.Err = j.skipUnknownOffsets(flaws); r.Err != nil {
		return reports, nil
	}
	var kept string
	kept, r.Err = journal.SetAside(j.fs, j.parent)
	r.Repaired = r.Err == nil
	for i := range r.Damage {
		r.Damage[i].SavedTo = kept
	}
	return reports, nil
}

// skipUnknownOffsets keeps the offsets that were only in the journal's damaged part from being used again.
//
// Nothing tells which logs had records there. So it moves the durable mark of every log past as many
// offsets as those bytes could have held. Each log then ends before its mark, which is damage, and its repair leaves a gap.
func (j *job) skipUnknownOffsets(flaws []journal.Flaw) error {
	var damagedBytes int64
	for _, f := range flaws {
		damagedBytes += f.Size
	}
	if damagedBytes == 0 { // The journal is whole, and the marks say what could not be put back.
		return nil
	}
	offsets := (damagedBytes/batch.Overhead + 1) * batch.MaxRecords
	ids, err := listPartitions(j.fs, j.parent)
	if err != nil {
		return err
	}
	j.ids = ids // All of them need a repair now.
	for _, id := range ids {
		dir := filepath.Join(j.parent, id.folder())
		survey, readErr := salvage.Read(j.fs, dir, index.Point{}, func(int64) error { return nil })
		if readErr != nil {
			err = errors.Join(err, readErr)
			continue
		}
		mark := survey.End
		mark.Offset += offsets
		state, _ := j.stateOf(id) // Where that fails, LastCopy has allowed the repair without it.
		mark.Index = max(mark.Index+1, state.Applied)
		err = errors.Join(err, meta.CreateMark(j.fs, dir, meta.Record{Point: mark, TopicID: id.TopicID}))
	}
	return err
}
