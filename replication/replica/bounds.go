package replica

import "github.com/arusmq/arus/internal/stored"

// Bounds are the offsets that may be read: from Start up to, and not including, End.
type Bounds struct {
	Start int64
	// End is the stable offset: the end of the log, or else the first offset of its oldest open transaction.
	End int64
	// HeldBack is how many offsets the log has from End on.
	HeldBack int64
}

// LogEnd returns the offset that the next record will get.
func (b Bounds) LogEnd() int64 { return b.End + b.HeldBack }

// Reaches reports whether b is of the same point in the log as other, or of a later one.
func (b Bounds) Reaches(other Bounds) bool { return b.End >= other.End && b.LogEnd() >= other.LogEnd() }

// ExtendedTo returns b with the ends of other, if those are further.
func (b Bounds) ExtendedTo(other Bounds) Bounds {
	end := max(b.End, other.End)
	return Bounds{Start: b.Start, End: end, HeldBack: max(b.LogEnd(), other.LogEnd()) - end}
}

// Encode returns the bounds as a message.
func (b Bounds) Encode() *stored.Range {
	return &stored.Range{Start: b.Start, End: b.End, HeldBack: b.HeldBack}
}

// DecodeBounds is the inverse of Encode.
func DecodeBounds(r *stored.Range) Bounds {
	return Bounds{Start: r.GetStart(), End: r.GetEnd(), HeldBack: r.GetHeldBack()}
}

// An Isolation says which records of transactions a read gives.
type Isolation bool

const (
	// ReadCommitted stops at the stable offset, and gives holes in place of aborted records.
	ReadCommitted Isolation = false
	// ReadUncommitted gives every record. Only Kafka's clients can ask for it.
	ReadUncommitted Isolation = true
)

// Limit returns the offset that a read stops at.
func (b Bounds) Limit(isolation Isolation) int64 {
	if isolation == ReadUncommitted {
		return b.LogEnd()
	}
	return b.End
}
