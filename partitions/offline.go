package partitions

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/index"
	"github.com/arusmq/arus/partitions/internal/journal"
	"github.com/arusmq/arus/partitions/internal/meta"
	"github.com/arusmq/arus/partitions/internal/salvage"
)

// Why Repair left a log or the journal as it is.
var (
	// ErrBrokerState refuses a repair of the catalog's log, the groups' log or the journal, unless
	// RepairOptions.BrokerState is set.
	ErrBrokerState = errors.New("repairing this log may lose recent records or changes to topics and group offsets, so it needs explicit consent")
	// ErrHasPeers refuses a repair of data that other brokers have a copy of, unless RepairOptions.LastCopy is set.
	ErrHasPeers = errors.New("other brokers have a copy, and a repair would drop records that they can give back")
	// ErrMayHavePeers is given in place of ErrHasPeers if the broker's state in Pebble cannot be read.
	ErrMayHavePeers = errors.New("it is not known whether other brokers have a copy")
)

// A LogState is what the broker's state in Pebble says about a log. This package cannot read Pebble, so the caller
// supplies the state through RepairOptions.ReadState.
type LogState struct {
	// HasPeers means that other brokers have replicas of it.
	HasPeers bool
	// Applied is the Raft index of an entry that the log is known to have had.
	Applied uint64
}

// InspectOptions configure Inspect. The zero value is ready for use.
type InspectOptions struct {
	FS vfs.FS // nil means the operating system's
	// Progress, if set, is told the bytes read so far, about once per MiB. An error
	// from it stops the work and is returned.
	Progress func(done, total int64) error
}

// RepairOptions configure Repair.
type RepairOptions struct {
	InspectOptions
	// DryRun reports what would be lost and changes nothing.
	DryRun bool
	// BrokerState allows a repair to drop entries of the logs whose Report.BrokerState is set.
	BrokerState bool
	// LastCopy says that no other broker has a good copy of the damaged data, so logs that have replicas elsewhere are
	// repaired too.
	LastCopy bool
	// ReadState, if set, returns the LogState of each of ids. The data folder is locked during the call.
	ReadState func(dataDir string, ids []ID) (map[ID]LogState, error)
}

// Inspect verifies every checksum in a data folder or in one partition's folder,
// and changes nothing. It takes no lock.
func Inspect(dir string, o InspectOptions) ([]Report, error) {
	j, err := newJob(dir, o)
	if err != nil {
		return nil, err
	}
	return j.inspectAll()
}

// Repair fixes the damage that Inspect would report, and refuses a folder that a broker has open. Damaged bytes go to
// side files and empty frames replace lost entries, so every other record keeps its offset and End does not move back.
// If it is interrupted, run it again.
func Repair(dir string, o RepairOptions) ([]Report, error) {
	j, err := newJob(dir, o.InspectOptions)
	if err != nil {
		return nil, err
	}
	if j.inDataFolder {
		lock, err := lockFolder(j.fs, j.parent)
		if err != nil {
			return nil, err
		}
		defer lock.Close()
	}
	j.readState = o.ReadState
	if o.DryRun {
		return j.preview(o)
	}
	// The journal is replayed first. It refers to frames by byte position, and a repair moves frames.
	reports, err := j.clearJournal(o)
	if err != nil || len(reports) > 0 && !reports[0].Repaired {
		return reports, err
	}
	skip, err := plannedSkip(j.fs, j.parent)
	if err != nil {
		return reports, err
	}
	var repaired []Report
	if skip > 0 {
		repaired, err = j.repairAndSkip(skip, o)
	} else {
		repaired, err = j.each(func(r *Report) error { return j.repair(r, o) })
	}
	return append(reports, repaired...), err
}

// A job is one run of Inspect or Repair.
type job struct {
	fs           vfs.FS
	parent       string // of the partitions' folders
	inDataFolder bool   // false for a partition that was copied out of one
	ids          []ID

	readState func(dataDir string, ids []ID) (map[ID]LogState, error) // may be nil
	states    map[ID]LogState

	progress              func(done, total int64) error
	done, reported, total int64
	stopped               error // the error with which progress stopped the job
}

func newJob(dir string, o InspectOptions) (*job, error) {
	j := &job{fs: cmp.Or(o.FS, vfs.OS), parent: dir, progress: o.Progress}
	if info, err := j.fs.Stat(dir); err != nil {
		return nil, err
	} else if !info.Dir {
		return nil, fmt.Errorf("%s is a file; name a data folder or a partition's folder", dir)
	}
	version, err := checkVersion(j.fs, dir)
	if err != nil {
		return nil, err
	}
	j.inDataFolder = version > 0
	if j.inDataFolder {
		j.ids, err = listPartitions(j.fs, dir)
		return j, err
	}

	if name := filepath.Base(dir); name == "." || name == ".." { // the partition is identified by the folder's real name
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
	}
	j.parent = filepath.Dir(filepath.Clean(dir))
	id, err := identify(j.fs, dir)
	if errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("%s is neither an Arus data folder nor a partition's folder such as DATA/orders-0", dir)
	} else if err != nil {
		return nil, err
	}
	j.ids = []ID{id}
	version, err = checkVersion(j.fs, j.parent)
	j.inDataFolder = version > 0
	return j, err
}

func (j *job) inspectAll() (reports []Report, err error) {
	var found journal.Contents
	if j.inDataFolder {
		if found, err = journal.Survey(j.fs, j.parent); err != nil {
			return nil, err
		}
	}
	reports, err = j.each(func(r *Report) error { return j.inspect(r, found.Logs[r.ID.folder()]) })
	return append(reportJournal(j.parent, found.Flaws), reports...), err
}

// stateOf returns what the broker's state says of a log. It reads that state on first use.
func (j *job) stateOf(id ID) (LogState, error) {
	if j.readState == nil || !j.inDataFolder {
		return LogState{}, nil
	}
	if j.states == nil {
		ids, err := listPartitions(j.fs, j.parent)
		if err != nil {
			return LogState{}, err
		}
		if j.states, err = j.readState(j.parent, append(ids, catalogID)); err != nil {
			return LogState{}, err
		}
	}
	return j.states[id], nil
}

// checkAllowed returns an error unless the options allow a repair to drop the damaged part of r's log or journal.
func (j *job) checkAllowed(r *Report, o RepairOptions) error {
	if !o.LastCopy {
		state, err := j.stateOf(cmp.Or(r.ID, catalogID))
		if err != nil {
			return fmt.Errorf("%w: %w", ErrMayHavePeers, err)
		}
		if state.HasPeers {
			return ErrHasPeers
		}
	}
	if r.BrokerState && !o.BrokerState {
		return ErrBrokerState
	}
	return nil
}

// preview is a dry run. It inspects every log, and sets Report.Err for each one that Repair would refuse to repair.
func (j *job) preview(o RepairOptions) ([]Report, error) {
	reports, err := j.inspectAll()
	for i := range reports {
		if r := &reports[i]; r.Err == nil && len(r.Damage) > 0 {
			r.Err = j.checkAllowed(r, o)
		}
	}
	return reports, err
}

func (j *job) each(do func(*Report) error) ([]Report, error) {
	reports := make([]Report, len(j.ids))
	for i, id := range j.ids {
		reports[i] = Report{ID: id, Dir: filepath.Join(j.parent, id.folder()), BrokerState: id.holdsBrokerState()}
		j.total += salvage.Size(j.fs, reports[i].Dir)
	}
	for i := range reports {
		reports[i].Err = do(&reports[i])
		if j.stopped != nil {
			return reports[:i], j.stopped
		}
	}
	j.done = j.total
	return reports, j.reportProgress()
}

func (j *job) advance(bytes int64) error {
	j.done += bytes
	if j.done-j.reported < 1<<20 {
		return nil
	}
	return j.reportProgress()
}

func (j *job) reportProgress() error {
	j.reported = j.done
	if j.progress != nil {
		j.stopped = j.progress(min(j.done, j.total), j.total)
	}
	return j.stopped
}

func (j *job) inspect(r *Report, journaled journal.Extent) error {
	s, err := salvage.Read(j.fs, r.Dir, journaled.From, j.advance)
	if err != nil {
		return err
	}
	if now, err := meta.ReadStart(j.fs, r.Dir); err == nil && now.Point != s.Start && s.Damaged() {
		return fmt.Errorf("a running broker trimmed %s while it was being read; try again", r.Dir)
	}
	r.describe(s, nil)
	if journaled.To.Index > s.End.Index {
		r.Journaled, r.TornBytes = journaled.To.Offset-s.End.Offset, 0
	}
	return nil
}

func (j *job) repair(r *Report, o RepairOptions) error {
	names, err := j.fs.List(r.Dir)
	if err == nil && salvage.Interrupted(names) {
		err = salvage.Resume(j.fs, r.Dir)
	}
	if err != nil {
		return err
	}
	s, err := salvage.Read(j.fs, r.Dir, index.Point{}, j.advance)
	if err != nil {
		return err
	}
	var saved map[*salvage.Gap]string
	if s.Damaged() {
		err = j.checkAllowed(r, o)
	}
	if s.Damaged() && err == nil {
		saved, err = s.Repair(j.fs, r.ID.TopicID)
		r.Repaired = err == nil
	}
	r.describe(s, saved)
	return err
}
