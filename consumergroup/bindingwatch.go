package consumergroup

import (
	"bytes"
	"crypto/sha256"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// A BindingWatch detects which stored changes alter a group's bindings. The key alone does not show that, because the
// bindings are stored under the same key as counters that change with each dead letter. The zero value is ready to use.
// It is not safe for concurrent use.
type BindingWatch struct {
	digests map[string][sha256.Size]byte // of each group's bindings, by its key
}

// Changed reports whether changes might alter some group's bindings. It must be given all changes, in order.
func (w *BindingWatch) Changed(changes []*stored.Change) bool {
	changed := false
	for _, c := range changes {
		if isGroupKey(c.GetKey()) && w.note(c) {
			changed = true
		}
	}
	return changed
}

func isGroupKey(key []byte) bool {
	return bytes.HasSuffix(key, []byte("/"+kindGroup)) && bytes.Count(key, []byte("/")) == 2
}

// note remembers a group's bindings, and reports whether they have changed.
func (w *BindingWatch) note(c *stored.Change) bool {
	key := string(c.GetKey())
	digest, err := digestOfBindings(c.GetValue())
	if c.Value == nil || err != nil {
		delete(w.digests, key)
		return true
	}
	if w.digests == nil {
		w.digests = map[string][sha256.Size]byte{}
	}
	changed := w.digests[key] != digest
	w.digests[key] = digest
	return changed
}

func digestOfBindings(value []byte) (digest [sha256.Size]byte, err error) {
	var group stored.Group
	if err := proto.Unmarshal(value, &group); err != nil {
		return digest, err
	}
	bindings, err := proto.MarshalOptions{Deterministic: true}.Marshal(&stored.Group{Bindings: group.GetBindings()})
	return sha256.Sum256(bindings), err
}
