// Package reload keeps a value in step with the files that it is made from, so
// that certificates and access rules can be replaced under a running broker.
package reload

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Interval is how often the files are looked at, at most.
const Interval = time.Second

const maxFileBytes = 1 << 20

// A ReadFile reads a file that the value is then known to depend on.
type ReadFile func(path string) ([]byte, error)

// A Value is safe for concurrent use. It has no goroutine: Get does the looking.
type Value[T any] struct {
	name    string
	logger  *slog.Logger
	load    func(ReadFile) (*T, error)
	current atomic.Pointer[T]

	looking sync.Mutex
	looked  time.Time
	files   map[string][]byte // as the last load saw them; nil for one that it could not read
}

// New loads a value, which the log calls by name.
func New[T any](name string, logger *slog.Logger, load func(ReadFile) (*T, error)) (*Value[T], error) {
	v := &Value[T]{name: name, logger: logger, load: load, looked: time.Now()}
	return v, v.reload()
}

// Get returns the value as of about an Interval ago. If the files have become
// unusable, as they may be half way through a change, it is the last good one.
func (v *Value[T]) Get() *T {
	if v.looking.TryLock() { // Nobody waits for the disk but the one who looks.
		defer v.looking.Unlock()
		if time.Since(v.looked) >= Interval {
			v.looked = time.Now()
			v.follow()
		}
	}
	return v.current.Load()
}

func (v *Value[T]) follow() {
	for path, before := range v.files {
		// Contents are compared, since a swap of symbolic links may keep the size and the time.
		if now, _ := read(path); bytes.Equal(now, before) {
			continue
		}
		if err := v.reload(); err != nil {
			v.logger.Error("cannot reload "+v.name+"; what was loaded before stays in force", "error", err)
		} else {
			v.logger.Info("reloaded " + v.name)
		}
		return
	}
}

func (v *Value[T]) reload() error {
	v.files = map[string][]byte{}
	value, err := v.load(func(path string) (data []byte, err error) {
		v.files[path], err = read(path)
		return v.files[path], err
	})
	if err == nil {
		v.current.Store(value)
	}
	return err
}

func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over 1 MiB, too large for settings or keys", path)
	}
	return data, err
}
