package kafka

import (
	"cmp"
	"encoding/binary"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// A response is the place of one request in its connection's order.
type response struct {
	correlationID int32
	// finish waits for the request's result. A nil response sends nothing. An error closes the connection, after any
	// response that comes with it if the error is a lastWords.
	finish func() (kmsg.Response, error)
	// charge is what the request counts for until its response is encoded, or a Produce until it has been read.
	charge charge
	// cost is about the memory that a Produce holds until it is answered.
	cost int64
	// sent is closed once a request that runs in the writer has been answered. It is nil for a Produce.
	sent chan struct{}
}

// lastWords is the error of a handler whose response must be sent before the connection is closed.
type lastWords struct{ error }

func (e lastWords) Unwrap() error { return e.error }

// writeResponses finishes and answers each request in turn. After a failure it still waits for the writes that are under
// way, so that their memory is counted until they end.
func (c *conn) writeResponses() {
	failed := false
	for res := range c.pending {
		if !failed || res.sent == nil {
			if err := c.contain(func() error { return c.respond(res) }); err != nil {
				c.close(err)
				failed = true
			}
		}
		if res.sent == nil {
			c.claim.Queue(-res.cost)
			c.owed.Add(-res.cost)
			continue
		}
		c.release(res)
		c.allowReading(idleTimeout)
		close(res.sent)
	}
}

// respond finishes a request and sends its response, if it has one. An error closes the connection.
func (c *conn) respond(res *response) error {
	encoded, err := c.encode(res)
	defer encoded.free()
	if err != nil && reasonOf(err) == errs.Internal {
		c.server.Logger.Error("a Kafka request failed", "from", c.socket.RemoteAddr().String(), "error", err)
	}
	c.noteEnd(err)
	deadline := time.Now().Add(idleTimeout)
	if res.sent != nil { // A client may be slow to read, so only the encoded response is kept.
		c.release(res)
		deadline = cmp.Or(c.identity.deadline(), deadline)
	}
	if len(encoded.Bytes) == 0 {
		return err
	}
	return cmp.Or(c.write(encoded, deadline), err)
}

// An encoded is a response that is ready to send.
type encoded struct {
	records.Buffer
	// inserts are parts of a Fetch response that are not in Bytes, and batches is the buffer that has them.
	inserts []insert
	batches records.Buffer
}

// parts returns the response's bytes in order.
func (e *encoded) parts() (parts [][]byte) {
	from := 0
	for _, in := range e.inserts {
		parts = append(parts, e.Bytes[from:in.at], in.bytes)
		from = in.at
	}
	return append(parts, e.Bytes[from:])
}

func (e *encoded) free() {
	e.Free()
	e.batches.Free()
}

// encode finishes a request. It returns no bytes if there is nothing to send.
func (c *conn) encode(res *response) (*encoded, error) {
	message, err := res.finish()
	res.finish = nil // It has the request.
	e := new(encoded)
	_, sendFirst := errors.AsType[lastWords](err)
	if message == nil || err != nil && !sendFirst {
		return e, err
	}
	e.Grow(roomFor(message))
	e.appendResponse(res.correlationID, message)
	if e.Bytes == nil {
		return e, errs.LimitExceeded.New("a %s response has a field that is too long to encode", kmsg.NameForKey(message.Key()))
	}
	if len(e.inserts) > 0 {
		e.batches, c.fetched = c.fetched, records.Buffer{}
	}
	return e, err
}

// release gives back the memory of a request that ran in the writer. It may be called again.
func (c *conn) release(res *response) {
	c.fetched.Free()
	res.charge.release()
	c.claim.Hold(0)
}

// roomFor returns the size of the buffer to encode a response in. Only those with records are worth estimating.
func roomFor(message kmsg.Response) int {
	const fieldBytes = 64 // is more than the other fields of the response, a topic or a partition take
	size := fieldBytes
	if fetched, ok := message.(*kmsg.FetchResponse); ok {
		for _, topic := range fetched.Topics {
			size += fieldBytes + len(topic.Topic)
			for i := range topic.Partitions {
				size += fieldBytes
				if batches := len(topic.Partitions[i].RecordBatches); batches < minInsertBytes {
					size += batches
				}
			}
		}
	}
	if fetched, ok := message.(*kmsg.ShareFetchResponse); ok {
		for _, topic := range fetched.Topics {
			for i := range topic.Partitions {
				p := &topic.Partitions[i]
				size += fieldBytes*(1+len(p.AcquiredRecords)) + len(p.Records)
			}
		}
	}
	return size
}

// appendResponse appends a response with its size and header. It leaves Bytes nil if a field is too long for its length.
func (e *encoded) appendResponse(correlationID int32, message kmsg.Response) {
	e.Bytes = append(e.Bytes, 0, 0, 0, 0)
	if _, bare := message.(bareTokenResponse); bare {
		return
	}
	e.Bytes = binary.BigEndian.AppendUint32(e.Bytes, uint32(correlationID))
	// A client reads the header of ApiVersions before it knows any version, so that one never has tagged fields.
	if message.IsFlexible() && kmsg.Key(message.Key()) != kmsg.ApiVersions {
		e.Bytes = append(e.Bytes, 0)
	}
	if fetched, ok := message.(*kmsg.FetchResponse); ok {
		e.Bytes, e.inserts = appendFetchResponse(e.Bytes, fetched)
	} else {
		e.Bytes = message.AppendTo(e.Bytes)
	}
	if e.Bytes == nil {
		return
	}
	size := len(e.Bytes) - 4
	for _, in := range e.inserts {
		size += len(in.bytes)
	}
	binary.BigEndian.PutUint32(e.Bytes, uint32(size))
}

// write sends a response. While many are stuck it writes in pieces, to tell a slow client from one that is not reading.
func (c *conn) write(e *encoded, deadline time.Time) error {
	_ = c.socket.SetWriteDeadline(deadline) // If it fails, so does the write.
	return c.claim.Send(int64(cap(e.Bytes)+cap(e.batches.Bytes)), func() error {
		for _, part := range e.parts() {
			for len(part) > 0 {
				piece := part
				if len(piece) > budget.PieceBytes && c.server.Replies.Crowded() {
					piece = piece[:budget.PieceBytes]
				}
				c.claim.Advance(int64(len(piece)))
				if _, err := c.socket.Write(piece); err != nil {
					return err
				}
				part = part[len(piece):]
			}
		}
		return nil
	})
}
