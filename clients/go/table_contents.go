package arus

import (
	"bytes"
	"context"
	"maps"
	"sync"
)

// tableEntryCost is about the memory that a table's entry takes besides its key and its value.
const tableEntryCost = 128

func tableEntrySize(key string, value []byte) int { return len(key) + len(value) + tableEntryCost }

// checkSize fails if size is over the table's limit.
func (cfg *TableConfig) checkSize(size int) error {
	if size > cfg.MaxBytes {
		return ErrLimitExceeded.errorf("the table of the topic %q needs more than its limit of %d bytes; raise MaxBytes", cfg.Topic, cfg.MaxBytes)
	}
	return nil
}

// tableContents is the map that a table's user sees. Only the table's goroutine changes it, so that goroutine reads it
// without the lock.
type tableContents struct {
	cfg  TableConfig
	size int // of all the entries

	mu     sync.RWMutex
	values map[string][]byte
}

func (c *tableContents) get(key string) ([]byte, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	value, ok := c.values[key]
	return value, ok
}

func (c *tableContents) len() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.values)
}

func (c *tableContents) snapshot() map[string][]byte {
	c.mu.RLock()
	defer c.mu.RUnlock()
	snapshot := make(map[string][]byte, len(c.values))
	maps.Copy(snapshot, c.values)
	return snapshot
}

// replace swaps in new values, and then tells OnChange how they differ from the old ones, unless ctx ends first.
func (c *tableContents) replace(ctx context.Context, values map[string][]byte) error {
	old := c.values
	c.mu.Lock()
	c.values = values
	c.mu.Unlock()

	for key := range old {
		if _, kept := values[key]; !kept && ctx.Err() == nil {
			c.cfg.OnChange(key, nil)
		}
	}
	c.size = 0
	for key, value := range values {
		c.size += tableEntrySize(key, value)
		if was, had := old[key]; (!had || !bytes.Equal(was, value)) && ctx.Err() == nil {
			c.cfg.OnChange(key, value)
		}
	}
	return ctx.Err()
}

// apply stores a record's value, or deletes its key if it is a tombstone, and tells OnChange.
func (c *tableContents) apply(r *Record) error {
	key, value := string(r.Key), bytes.Clone(r.Value) // The record's memory is shared with its whole delivery.
	size := c.size
	old, had := c.values[key]
	if had {
		size -= tableEntrySize(key, old)
	}
	if value != nil {
		size += tableEntrySize(key, value)
	} else if !had {
		return nil
	}
	if err := c.cfg.checkSize(size); err != nil {
		return err
	}
	c.size = size

	c.mu.Lock()
	if value == nil {
		delete(c.values, key)
	} else {
		c.values[key] = value
	}
	c.mu.Unlock()
	c.cfg.OnChange(key, value)
	return nil
}
