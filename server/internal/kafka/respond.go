package kafka

import (
	"encoding/binary"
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
	// cost is about the memory that the request holds until it is answered.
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
			if err := c.respond(res); err != nil {
				c.noteEnd(err)
				c.close(err)
				failed = true
			}
		}
		c.claim.Queue(-res.cost)
		if res.sent != nil {
			c.claim.Hold(0)
			c.allowReading(idleTimeout)
			close(res.sent)
		}
	}
}

func (c *conn) respond(res *response) error {
	message, err := res.finish()
	if res.sent != nil {
		defer c.runAfterResponse()
	}
	if _, sendFirst := err.(lastWords); message == nil || err != nil && !sendFirst { //nolint:errorlint // Handlers return it unwrapped.
		return err
	}
	buf := records.NewBuffer(0)
	defer buf.Free()
	buf.Bytes = appendResponse(buf.Bytes, res.correlationID, message)
	if buf.Bytes == nil {
		return errs.LimitExceeded.New("a %s response has a field that is too long to encode", kmsg.NameForKey(message.Key()))
	}
	if writeErr := c.write(buf.Bytes); writeErr != nil {
		return writeErr
	}
	return err
}

func (c *conn) runAfterResponse() {
	for _, f := range c.afterResponse {
		f()
	}
	c.afterResponse = nil
}

// appendResponse appends a response with its size and header. It returns nil if a field is too long for its length.
func appendResponse(dst []byte, correlationID int32, message kmsg.Response) []byte {
	dst = append(dst, 0, 0, 0, 0)
	if _, bare := message.(bareTokenResponse); !bare {
		dst = binary.BigEndian.AppendUint32(dst, uint32(correlationID))
		// A client reads the header of ApiVersions before it knows any version, so that one never has tagged fields.
		if message.IsFlexible() && kmsg.Key(message.Key()) != kmsg.ApiVersions {
			dst = append(dst, 0)
		}
		dst = message.AppendTo(dst)
	}
	if dst != nil {
		binary.BigEndian.PutUint32(dst, uint32(len(dst)-4))
	}
	return dst
}

// write sends a response. While many are stuck it writes in pieces, to tell a slow client from one that is not reading.
func (c *conn) write(encoded []byte) error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(idleTimeout)) // If it fails, so does the write.
	return c.claim.Send(int64(cap(encoded)), func() error {
		for len(encoded) > 0 {
			piece := encoded
			if len(piece) > budget.PieceBytes && c.server.Replies.Crowded() {
				piece = piece[:budget.PieceBytes]
			}
			c.claim.Advance(int64(len(piece)))
			if _, err := c.socket.Write(piece); err != nil {
				return err
			}
			encoded = encoded[len(piece):]
		}
		return nil
	})
}
