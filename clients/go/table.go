package arus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/internal/names"
)

const defaultTableBytes = 256 << 20

// errTableClosed is the cause with which Close ends a table's context.
var errTableClosed = ErrClosed.errorf("the table is closed")

// TableConfig sets up a Table. Only Topic is required.
type TableConfig struct {
	// Topic is the compacted topic to read.
	Topic string
	// MaxBytes bounds the keys and values, with 128 bytes more for each key. A table that would exceed it ends with
	// ErrLimitExceeded. While the table reloads, it holds up to twice as much. The default is 256 MiB.
	MaxBytes int
	// OnChange is told of each key that the table first loads, and then of each change, once Get shows it. The value of
	// a deleted key is nil. Calls come one at a time, and the table reads no further meanwhile. OnChange must not
	// change the value, nor call Close or AwaitCaughtUp.
	OnChange func(key string, value []byte)
}

// A Table holds the latest value of each key of a compacted topic in memory, and follows the topic. It is safe for
// concurrent use.
//
// It is empty until it has caught up. If it may have missed a tombstone, as when compaction or retention overtakes it,
// or if a key is erased, it reloads: it reads the topic again, and keeps its contents until the new ones are
// complete.
type Table struct {
	client   *Client
	cfg      TableConfig
	topicID  string
	contents tableContents
	heldBack atomic.Pointer[string] // names a transaction that the current load has to wait for

	ctx      context.Context // ends at Close
	cancel   context.CancelCauseFunc
	caughtUp chan struct{} // closed after the first load
	done     chan struct{} // closed when run has returned
	err      error         // why run returned; set before done is closed
}

// NewTable checks that the topic is compacted, and begins to read it in the background. ctx bounds only the check.
func (c *Client) NewTable(ctx context.Context, cfg TableConfig) (*Table, error) {
	if cfg.MaxBytes < 0 {
		return nil, ErrInvalidRequest.errorf("MaxBytes is %d; use a positive size, or 0 for the default", cfg.MaxBytes)
	}
	if err := names.CheckTopic(cfg.Topic); err != nil {
		return nil, fromCatalogue(err)
	}
	res, err := c.Admin().DescribeTopic(ctx, cfg.Topic)
	if err != nil {
		return nil, err
	}
	if !res.GetTopic().GetConfig().GetCompact() {
		return nil, ErrInvalidRequest.errorf("a table needs a compacted topic, and %q is not; `arus topic update %[1]s --compact` makes it so", cfg.Topic)
	}
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, defaultTableBytes)
	if cfg.OnChange == nil {
		cfg.OnChange = func(string, []byte) {}
	}
	t := &Table{client: c, cfg: cfg, topicID: res.GetTopic().GetId(), caughtUp: make(chan struct{}), done: make(chan struct{})}
	t.contents.cfg = cfg
	t.ctx, t.cancel = context.WithCancelCause(c.ctx)
	go t.run()
	return t, nil
}

// AwaitCaughtUp waits until the table has every record that was stored before NewTable was called, and OnChange has
// been told of them. So it waits for any transaction that was open in the topic then. It returns an error if the table or
// ctx ends before that.
func (t *Table) AwaitCaughtUp(ctx context.Context) error {
	select {
	case <-t.caughtUp:
	case <-t.done:
	case <-ctx.Done():
	}
	switch {
	case isClosed(t.caughtUp):
		return nil
	case isClosed(t.done):
		return t.err
	}
	if heldBack := t.heldBack.Load(); heldBack != nil {
		return fmt.Errorf("the table has to wait for %s: %w", *heldBack, ctx.Err())
	}
	return ctx.Err()
}

// Get returns a key's value, which the caller must not change, and whether the table has the key.
func (t *Table) Get(key string) (value []byte, ok bool) { return t.contents.get(key) }

// Len returns the number of keys.
func (t *Table) Len() int { return t.contents.len() }

// Snapshot returns a copy of the table as it is now. The values are shared, so the caller must not change them.
func (t *Table) Snapshot() map[string][]byte { return t.contents.snapshot() }

// Done is closed when the table has stopped following its topic: after Close, or because of an error. It keeps its last
// contents.
func (t *Table) Done() <-chan struct{} { return t.done }

// Err returns why the table stopped. It is nil until then, and after Close has stopped it.
func (t *Table) Err() error {
	if !isClosed(t.done) || errors.Is(t.err, errTableClosed) {
		return nil
	}
	return t.err
}

// Close stops the table. OnChange is not running when Close returns, and is not called again.
func (t *Table) Close() error {
	t.cancel(errTableClosed)
	<-t.done
	return nil
}

// run makes one scan of the topic after another, until the table is closed or fails.
func (t *Table) run() {
	defer close(t.done)
	defer t.cancel(nil)
	var pause backoff
	for {
		began := time.Now()
		err := t.loadAndFollow()
		switch {
		case t.ctx.Err() != nil:
			t.err = context.Cause(t.ctx)
			return
		case err == nil:
			t.client.log.Warn("the table is reloading, since records were removed before it read them, a key was erased or partitions were added", "topic", t.cfg.Topic)
		case isTransient(err):
			t.client.log.Warn("the table cannot read its topic for now", "topic", t.cfg.Topic, "error", err)
		default:
			t.client.log.Error("the table has stopped following its topic", "topic", t.cfg.Topic, "error", err)
			t.err = err
			return
		}
		pause.waitAfter(t.ctx, began, err)
	}
}

// loadAndFollow reads the topic from its beginning, replaces the contents, and then keeps them current. It returns nil
// if the table must reload.
func (t *Table) loadAndFollow() error {
	scan, err := t.client.openTableScan(t.ctx, t.cfg.Topic, t.topicID)
	if err != nil {
		return err
	}
	defer scan.close()
	t.heldBack.Store(nil)
	if scan.heldBack != "" {
		t.heldBack.Store(&scan.heldBack)
		t.client.log.Info("the table is waiting for "+scan.heldBack, "topic", t.cfg.Topic)
	}

	load := newTableLoad(t.cfg, len(scan.cursors))
	if err := scan.readToEnds(t.ctx, load.add); err != nil {
		return err
	}
	if overtaken, err := scan.overtaken(t.ctx); overtaken || err != nil {
		return err
	}
	if err := t.contents.replace(t.ctx, load.values()); err != nil {
		return err
	}
	if !isClosed(t.caughtUp) {
		close(t.caughtUp)
	}
	return scan.follow(t.ctx, t.contents.apply)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
