package batch

// A transaction's batches are stored as they arrive, between those of other producers. Each has the transaction's slot in its
// header: a small number that no other open transaction of the partition has. A marker ends the transaction.
//
// Clients are sent neither slots nor markers. A marker takes no offset, except that of a Kafka producer, which reads as a hole.

// MaxSlot is the highest slot, and so the most transactions that a partition may have open.
const MaxSlot = 1<<12 - 1

// NewMarker returns a frame that carries data as NewControl's does, and takes one offset.
func NewMarker(data []byte) Frame {
	f := NewControl(Header{}, data)
	h := f.Header()
	h.Count, h.Marker = 1, true
	f.SetHeader(h)
	return f
}

// HasHoles reports whether a run of verified frames covers any offset that has no record.
func HasHoles(run []byte) bool {
	for f := range Frames(run) {
		if f.flags()&(flagSparse|flagMarker) != 0 {
			return true
		}
	}
	return false
}

// ClearSlots removes the slot from each frame of a verified run, in place.
func ClearSlots(run []byte) {
	for f := range Frames(run) {
		if h := f.Header(); h.Slot != 0 {
			h.Slot = 0
			f.SetHeader(h)
		}
	}
}

// Hide replaces each frame of a verified run for which hidden is true with a hole. It works in place, and returns the shorter run.
func Hide(run []byte, hidden func(Header) bool) []byte {
	kept := run[:0]
	for f := range Frames(run) {
		if h := f.Header(); hidden(h) {
			kept = h.Hole().AppendTo(kept)
		} else {
			kept = append(kept, f...)
		}
	}
	return kept
}
