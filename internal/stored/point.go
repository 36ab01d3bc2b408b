package stored

// Reaches reports whether a log that is committed up to p has every committed entry up to other. It compares terms first, since
// a forced recovery may reuse an index but never a term. Either may be nil, which is the start of every log.
func (p *Point) Reaches(other *Point) bool {
	return p.GetTerm() > other.GetTerm() || p.GetTerm() == other.GetTerm() && p.GetIndex() >= other.GetIndex()
}
