package simdisk

import (
	"maps"
	"math/rand/v2"
	"slices"
)

const sectorSize = 512

// A node is a file or a folder. It holds the contents that programs see, the contents that are durable, and the
// unsynced changes between the two.
type node struct {
	readOnly bool

	data, syncedData []byte
	writes           []write

	entries, syncedEntries map[string]*node // nil in a file
	links                  []link
}

// A write puts data at pos or, if truncate is set, makes pos the file's size.
type write struct {
	pos      int
	data     []byte
	truncate bool
}

// A link is one atomic change to a folder: it unlinks one name, links another, or both.
type link struct {
	from, to string
	node     *node
}

func newDir() *node { return &node{entries: map[string]*node{}, syncedEntries: map[string]*node{}} }

func (n *node) isDir() bool { return n.entries != nil }

func (w write) apply(file []byte) []byte {
	if w.truncate {
		return grow(file, w.pos)[:w.pos]
	}
	file = grow(file, w.pos+len(w.data))
	copy(file[w.pos:], w.data)
	return file
}

func grow(file []byte, size int) []byte {
	return append(file, make([]byte, max(size-len(file), 0))...)
}

func (l link) apply(entries map[string]*node) {
	delete(entries, l.from)
	if l.node != nil {
		entries[l.to] = l.node
	}
}

func (n *node) write(w write) { n.data, n.writes = w.apply(n.data), append(n.writes, w) }

func (n *node) link(l link) {
	l.apply(n.entries)
	n.links = append(n.links, l)
}

func (n *node) sync() {
	for _, w := range n.writes {
		n.syncedData = w.apply(n.syncedData)
	}
	n.syncedEntries, n.writes, n.links = maps.Clone(n.entries), nil, nil
}

// clone copies the tree under n with its unsynced changes. It notes each node's
// copy in copies, since those changes may name a node more than once.
func (n *node) clone(copies map[*node]*node) *node {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := &node{
		readOnly: n.readOnly, data: slices.Clone(n.data), syncedData: slices.Clone(n.syncedData), writes: slices.Clone(n.writes),
		entries: maps.Clone(n.entries), syncedEntries: maps.Clone(n.syncedEntries), links: slices.Clone(n.links),
	}
	copies[n] = c
	for _, entries := range []map[string]*node{c.entries, c.syncedEntries} {
		for name, child := range entries {
			entries[name] = child.clone(copies)
		}
	}
	for i, l := range c.links {
		c.links[i].node = l.node.clone(copies)
	}
	return c
}

// survivor returns a copy of the tree under n as a power cut might leave it.
func (n *node) survivor(r *rand.Rand) *node {
	if !n.isDir() {
		data := n.survivingData(r)
		return &node{readOnly: n.readOnly, data: data, syncedData: slices.Clone(data)}
	}
	entries := maps.Clone(n.syncedEntries)
	for _, l := range n.links {
		if r.IntN(2) == 0 {
			l.apply(entries)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) { // sorted, so that the seed decides
		entries[name] = entries[name].survivor(r)
	}
	return &node{entries: entries, syncedEntries: maps.Clone(entries)}
}

// What becomes of a file's unsynced writes.
const (
	dropped = iota
	kept
	torn      // in order, up to some byte
	scattered // sector by sector, with zeros in the gaps
	fates
)

func (n *node) survivingData(r *rand.Rand) []byte {
	file := slices.Clone(n.syncedData)
	if len(n.writes) == 0 {
		return file
	}
	switch r.IntN(fates) {
	case dropped:
	case kept:
		for _, w := range n.writes {
			file = w.apply(file)
		}
	case torn:
		last := r.IntN(len(n.writes))
		for _, w := range n.writes[:last] {
			file = w.apply(file)
		}
		w := n.writes[last]
		w.data = w.data[:r.IntN(len(w.data)+1)]
		file = w.apply(file)
	case scattered:
		for _, w := range n.writes {
			file = w.scatter(file, r)
		}
	}
	return file
}

// scatter applies a random subset of w's sectors to file. Half of the time it also applies w's change to the file's
// size.
func (w write) scatter(file []byte, r *rand.Rand) []byte {
	if r.IntN(2) == 0 {
		file = write{pos: w.pos + len(w.data), truncate: w.truncate}.apply(file)
	}
	for pos, rest := w.pos, w.data; len(rest) > 0; {
		n := min(len(rest), sectorSize-pos%sectorSize)
		if r.IntN(3) > 0 {
			file = write{pos: pos, data: rest[:n]}.apply(file)
		}
		pos, rest = pos+n, rest[n:]
	}
	return file
}
