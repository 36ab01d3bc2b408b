package vfs_test

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

// onBoth holds the simulator to the behaviour of the real thing.
func onBoth(t *testing.T, test func(t *testing.T, fsys vfs.FS, dir string)) {
	for name, fsys := range map[string]vfs.FS{"os": vfs.OS, "simdisk": simdisk.New(1)} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			check(vfs.MkdirAll(fsys, dir))
			test(t, fsys, dir)
		})
	}
}

func TestFile(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		name := filepath.Join(dir, "f")
		_, err := fsys.Open(name, vfs.ReadWrite)
		wantErr(t, err, fs.ErrNotExist)

		f := must(fsys.Open(name, vfs.Create))
		must(f.WriteAt([]byte("hello, world"), 2))
		check(errors.Join(f.Truncate(7), f.Truncate(8), f.Sync(), f.Close(), fsys.SetReadOnly(name, true)))
		if info := must(fsys.Stat(name)); info != (vfs.Info{Size: 8, ReadOnly: true}) {
			t.Fatalf("got %+v", info)
		}

		f = must(fsys.Open(name, vfs.ReadOnly))
		defer f.Close()
		var got strings.Builder
		_, err = f.CopyTo(&got, 1, 10)
		wantErr(t, err, io.EOF)
		if got.String() != "\x00hello\x00" {
			t.Fatalf("got %q", &got)
		}
	})
}

func TestFolder(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		wantErr(t, fsys.Mkdir(dir), fs.ErrExist)
		check(vfs.WriteFile(fsys, filepath.Join(dir, "z"), []byte("old and long")))
		check(vfs.WriteFile(fsys, filepath.Join(dir, "z"), []byte("new")))
		check(fsys.Rename(filepath.Join(dir, "z"), filepath.Join(dir, "y")))
		wantErr(t, vfs.Replace(fsys, filepath.Join(dir, "y"), func(io.Writer) error { return io.ErrNoProgress }), io.ErrNoProgress)
		if got := must(vfs.ReadFile(fsys, filepath.Join(dir, "y"), 100)); string(got) != "new" {
			t.Fatalf("got %q", got)
		}
		if names := must(fsys.List(dir)); !slices.Equal(names, []string{"y"}) {
			t.Fatalf("got %v", names)
		}
		if free := must(fsys.FreeSpace(dir)); free <= 0 {
			t.Fatalf("%d bytes are free", free)
		}
		check(errors.Join(fsys.Remove(dir), fsys.Remove(dir)))
		_, err := fsys.Stat(dir)
		wantErr(t, err, fs.ErrNotExist)
	})
}

// Every Unix allows this. Windows does only for files that were opened and renamed in the right way.
func TestAnOpenFileCanBeRenamedReplacedAndRemoved(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
		check(vfs.WriteFile(fsys, first, []byte("1")))
		check(vfs.WriteFile(fsys, second, []byte("2")))
		open := map[string]vfs.File{"1": must(fsys.Open(first, vfs.ReadOnly)), "2": must(fsys.Open(second, vfs.ReadOnly))}

		check(fsys.Rename(first, second))
		check(fsys.Remove(second))
		if names := must(fsys.List(dir)); len(names) > 0 {
			t.Fatalf("%v is left", names)
		}
		for want, file := range open {
			got := make([]byte, 1)
			must(file.ReadAt(got, 0))
			check(file.Close())
			if string(got) != want {
				t.Errorf("the open file has %q, want %q", got, want)
			}
		}
	})
}

func TestLock(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		name := filepath.Join(dir, "lock")
		held := must(fsys.Lock(name))
		_, err := fsys.Lock(name)
		wantErr(t, err, vfs.ErrLocked)
		check(held.Close())
		check(must(fsys.Lock(name)).Close())
	})
}
