// Package reload rebuilds a value when the files that it was loaded from change, so that certificates and access rules
// can be replaced while a broker runs. It calls no other package of this module.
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

// Interval is the shortest time between two checks of the files.
const Interval = time.Second

const maxFileBytes = 1 << 20

// A ReadFile reads a file, and records that the value depends on it.
type ReadFile func(path string) ([]byte, error)

// A Value is safe for concurrent use. It has no goroutine: Get checks the files.
type Value[T any] struct {
	name    string
	logger  *slog.Logger
	load    func(ReadFile) (*T, error)
	current atomic.Pointer[T]

	checking  sync.Mutex
	lastCheck time.Time
	files     map[string][]byte // as the last load saw them; nil for one that it could not read
}

// New loads a value. Log messages refer to it by name.
func New[T any](name string, logger *slog.Logger, load func(ReadFile) (*T, error)) (*Value[T], error) {
	v := &Value[T]{name: name, logger: logger, load: load, lastCheck: time.Now()}
	return v, v.reload()
}

// Get returns the value, which is at most about an Interval old. If the files cannot be loaded, as may happen half way
// through a change, it returns the last good value.
func (v *Value[T]) Get() *T {
	if v.checking.TryLock() { // Only the caller that checks the files waits for the disk.
		defer v.checking.Unlock()
		if time.Since(v.lastCheck) >= Interval {
			v.lastCheck = time.Now()
			v.reloadIfChanged()
		}
	}
	return v.current.Load()
}

func (v *Value[T]) reloadIfChanged() {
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
