package filecache_test

import (
	"testing"
	"testing/synctest"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions/internal/filecache"
)

// slowOpens holds up every Open until proceed is closed.
type slowOpens struct {
	vfs.FS
	proceed chan struct{}
}

func (s slowOpens) Open(name string, mode vfs.Mode) (vfs.File, error) {
	<-s.proceed
	return s.FS.Open(name, mode)
}

func TestFileMayBecomeReadOnlyWhileItIsBeingOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := slowOpens{simdisk.New(1), make(chan struct{})}
		if err := vfs.WriteFile(disk.FS, "f", nil); err != nil {
			t.Fatal(err)
		}
		f := filecache.New(disk, 1).File("f", vfs.ReadWrite)
		results := make(chan error)
		go func() { results <- f.Touch() }()
		synctest.Wait()
		go func() {
			f.SetMode(vfs.ReadOnly)
			results <- disk.SetReadOnly("f", true)
		}()
		synctest.Wait()
		close(disk.proceed)
		for range 2 {
			if err := <-results; err != nil {
				t.Error(err)
			}
		}
	})
}
