package batch

// A Cutter builds uncompressed frames from records that were picked out of a partition, in order. A record's offset is
// implied by its position in its frame, so each run of consecutive offsets gets a frame of its own.
type Cutter struct {
	buf   []byte
	start int    // where the frame being built begins in buf
	open  Header // the header of that frame; Count is 0 if there is none
}

// Reset empties the cutter, which will write into buf for as long as it fits.
func (c *Cutter) Reset(buf []byte) { *c = Cutter{buf: buf[:0]} }

// Fits reports whether the frames would stay within size if item were added. The first record always fits.
func (c *Cutter) Fits(item Item, size int) bool {
	return len(c.buf) == 0 || len(c.buf)+Overhead+sizeBytes(len(item.Encoded)) <= size
}

// Add appends a copy of a record.
func (c *Cutter) Add(item Item) {
	h := c.open
	if h.Count == 0 || h.Count == MaxRecords || h.NextOffset() != item.Offset || h.AppendTime != item.AppendTime {
		c.close()
		c.start, c.open = len(c.buf), Header{BaseOffset: item.Offset, AppendTime: item.AppendTime}
		c.buf = append(c.buf, make([]byte, Overhead)...)
	}
	c.buf = append(openField(c.buf, fieldRecords, len(item.Encoded)), item.Encoded...)
	c.open.Count++
}

func (c *Cutter) close() {
	if c.open.Count > 0 {
		seal(c.buf[c.start:], c.open)
		c.open = Header{}
	}
}

// Frames returns the frames so far.
func (c *Cutter) Frames() []byte {
	c.close()
	return c.buf
}
