package journal

import "path/filepath"

// ForgetEarlier is Forget for the pieces that were written before the call. It is for a log that goes on being written,
// for which Forget might never return.
func (j *Journal) ForgetEarlier(folder string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	active, old := j.active, j.old
	return j.retireWhile(func(f *file) bool { return (f == active || f == old) && f.holds(folder) })
}

// Wipe durably deletes every byte that was written to the journal before the call. Retiring a file is not enough for that,
// because the file keeps its bytes until they are overwritten.
func (j *Journal) Wipe() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.used {
		return nil
	}
	if err := j.delete(filepath.Join(j.dir, spareFile)); err != nil {
		return err
	}
	j.spare = 0
	for _, f := range []*file{j.active, j.old} {
		if f != nil {
			f.wiped = true
		}
	}
	active, old := j.active, j.old
	return j.retireWhile(func(f *file) bool { return f != nil && (f == active || f == old) })
}

func (j *Journal) delete(name string) error {
	if err := j.FS.Remove(name); err != nil {
		return err
	}
	return j.FS.SyncDir(j.dir)
}

// free makes a retired file the spare, or deletes it if it is being wiped. j.mu is held.
func (j *Journal) free(f *file) error {
	if f.wiped {
		return j.delete(f.name)
	}
	if err := j.rename(f.name, filepath.Join(j.dir, spareFile)); err != nil {
		return err
	}
	j.spare = f.size
	return nil
}
