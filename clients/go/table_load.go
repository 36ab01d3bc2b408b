package arus

import "bytes"

// A tableLoad collects the latest record of each key while a table reads its topic from the beginning.
//
// Adding partitions moves keys, so a key can have records in several partitions, and those are read in no fixed order.
// The record that was appended last wins. For that, a load of several partitions keeps tombstones until it is complete.
type tableLoad struct {
	cfg            TableConfig
	keepTombstones bool
	entries        map[string]loadedRecord
	size           int // of all the entries
}

type loadedRecord struct {
	value     []byte // nil for a tombstone
	timeMs    int64
	partition int32
}

func newTableLoad(cfg TableConfig, partitions int) *tableLoad {
	return &tableLoad{cfg: cfg, keepTombstones: partitions > 1, entries: map[string]loadedRecord{}}
}

func (l *tableLoad) add(r *Record) error {
	key, timeMs := string(r.Key), r.Time.UnixMilli()
	if old, had := l.entries[key]; had {
		if old.partition != r.Partition && old.timeMs > timeMs {
			return nil
		}
		l.size -= tableEntrySize(key, old.value)
	}
	if r.Value == nil && !l.keepTombstones {
		delete(l.entries, key)
		return nil
	}
	l.entries[key] = loadedRecord{value: bytes.Clone(r.Value), timeMs: timeMs, partition: r.Partition}
	l.size += tableEntrySize(key, r.Value)
	return l.cfg.checkSize(l.size)
}

// values ends the load, and returns the keys that are not deleted.
func (l *tableLoad) values() map[string][]byte {
	values := make(map[string][]byte, len(l.entries))
	for key, entry := range l.entries {
		if entry.value != nil {
			values[key] = entry.value
		}
	}
	l.entries = nil
	return values
}
