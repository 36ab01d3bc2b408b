// Package boots detects a broker that runs on an old copy of its data folder.
//
// Such a broker would vote as though it had the records that it acknowledged after the copy was
// made, and those could be lost. So each start, called a boot, adds a random id to a list in the
// folder, called the boot chain. Each peer stores the newest boot that it has seen. A folder whose
// chain lacks the boot that a peer has stored is an old copy.
//
// The package owns the boot keys in Pebble, and calls nothing but Pebble. Package peer carries the
// chains between brokers.
package boots

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/stored"
)

// maxBoots limits the length of a chain. A peer that has missed this many starts cannot tell
// whether the folder is an old copy, and accepts it.
const maxBoots = 1000

// ErrOldCopy means that a peer's data folder is older than a state that this broker has seen it in.
var ErrOldCopy = errors.New("the data folder is an old copy")

var ownKey = stored.Key("boot", "own")

func peerKey(node uint64) []byte { return stored.Key("boot", "peer", strconv.FormatUint(node, 10)) }

// A Registry has this broker's boot chain, and the newest boot of each peer. It is safe for concurrent use.
type Registry struct {
	db      *pebble.DB
	hasRoom func() bool
	own     atomic.Pointer[stored.BootChain] // replaced once the new one is durable, and never changed

	checking sync.Mutex // held from reading a peer's boot until the next is stored
}

// Begin adds a boot to this broker's chain. token identifies the data folder. While hasRoom returns
// false, because the disk is full, new boots are still stored, but the progress counter within a
// boot is not.
func Begin(db *pebble.DB, token string, hasRoom func() bool) (*Registry, error) {
	chain := new(stored.BootChain)
	if _, err := stored.Get(db, ownKey, chain); err != nil {
		return nil, err
	}
	boot := &stored.Boot{Number: newest(chain).GetNumber() + 1, Id: rand.Uint64()}
	kept := chain.Boots[max(0, len(chain.Boots)-(maxBoots-1)):]
	r := &Registry{db: db, hasRoom: hasRoom}
	return r, r.save(&stored.BootChain{Token: token, Boots: append(kept, boot)})
}

// Own returns this broker's chain, all of which is durable. The caller must not change it.
func (r *Registry) Own() *stored.BootChain { return r.own.Load() }

// Advance increments this boot's progress counter, so that a copy taken while the broker runs is
// detected too. Calls must not overlap.
func (r *Registry) Advance() error {
	if !r.hasRoom() {
		return nil
	}
	chain := proto.CloneOf(r.Own())
	newest(chain).Progress++
	return r.save(chain)
}

func (r *Registry) save(chain *stored.BootChain) error {
	if err := stored.Write(r.db, pebble.Sync, stored.Put(ownKey, chain)); err != nil {
		return err
	}
	r.own.Store(chain)
	return nil
}

// Check returns ErrOldCopy if a peer's chain lacks the boot that is stored for it.
// Otherwise it stores the chain's newest boot.
func (r *Registry) Check(node uint64, chain *stored.BootChain) error {
	r.checking.Lock()
	defer r.checking.Unlock()
	known := new(stored.BootChain)
	if _, err := stored.Get(r.db, peerKey(node), known); err != nil {
		return err
	}
	sameFolder := known.GetToken() == chain.GetToken()
	if sameFolder && !includes(chain, newest(known)) {
		return ErrOldCopy
	}
	// A new boot is synced at once. Progress within a known boot is synced by this broker's next
	// Advance, so that the link does not wait for the disk every second.
	durability := pebble.Sync
	if sameFolder && newest(known).GetId() == newest(chain).GetId() {
		if !r.hasRoom() {
			return nil
		}
		durability = pebble.NoSync
	}
	latest := &stored.BootChain{Token: chain.GetToken(), Boots: []*stored.Boot{newest(chain)}}
	return stored.Write(r.db, durability, stored.Put(peerKey(node), latest))
}

// includes reports whether chain has the boot, with a progress counter at least as high. A boot
// that is older than the whole chain counts as included.
func includes(chain *stored.BootChain, boot *stored.Boot) bool {
	boots := chain.GetBoots()
	if len(boots) > 0 && boot.GetNumber() < boots[0].GetNumber() {
		return true
	}
	return slices.ContainsFunc(boots, func(b *stored.Boot) bool {
		return b.GetId() == boot.GetId() && b.GetProgress() >= boot.GetProgress()
	})
}

// newest returns the last boot of a chain, or nil.
func newest(chain *stored.BootChain) *stored.Boot {
	boots := chain.GetBoots()
	if len(boots) == 0 {
		return nil
	}
	return boots[len(boots)-1]
}
