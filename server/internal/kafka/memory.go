package kafka

import (
	"bytes"
	"context"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// A request counts against the broker's memory for requests from its first bytes until its response is encoded, and is
// refused if that is full. The response counts against the memory for replies, where a client that does not read can be
// cut off. A Produce moves there as soon as it has been read, since it may wait behind such a response.

const (
	// unchargedBytes of a request as it arrives, and unchargedCost of one that is decoded, never count. The limit on
	// connections bounds them, and so heartbeats and commits get through a flood.
	unchargedBytes = 4 << 10
	unchargedCost  = 64 << 10
	// entryCost is about the memory for an element of a request's list, with its result.
	entryCost = 512
	// decodedSizeRatio is the most that kmsg allocates for a byte of a request. The worst case is a list of empty
	// structures with a tagged field each, since it makes a map for every one.
	decodedSizeRatio = 128
)

// maxDecodedBytes is the size of the largest request that the broker has the memory to decode.
func (s *Server) maxDecodedBytes() int { return int(s.Requests.Limit * 2 / decodedSizeRatio) }

// A charge is one request's part of the broker's memory for requests. Its zero value is none.
type charge struct {
	requests *budget.Requests
	bytes    int64
}

// raise makes a charge at least bytes, and fails if the broker has no room for that. It must be released even so. size is
// that of the request or the batch on the wire. Only the reader may call it.
func (c *conn) raise(ch *charge, bytes int64, size int) error {
	more := bytes - ch.bytes
	if more <= 0 {
		return nil
	}
	requests := c.server.Requests
	*ch = charge{requests, bytes}
	c.asked += more
	if requests.Add(more) <= requests.Ceiling(int64(size), c.asked) {
		return nil
	}
	c.asked += budget.NewConnectionBytes
	return requests.Refusal()
}

func (ch *charge) release() {
	if ch.bytes > 0 {
		ch.requests.Add(-ch.bytes)
	}
	*ch = charge{}
}

// A payload is bytes of a request, and their charge.
type payload struct {
	records.Buffer
	charge charge
}

// free ends the use of the payload's bytes.
func (p *payload) free() {
	p.charge.release()
	p.Free()
}

// readPayload reads n bytes of a frame, of which the first uncharged are always taken. If the broker has no room for the
// rest, it returns the refusal with what it has read. The caller must free the payload in any case.
//
// While half of the memory for requests is free, it takes a whole buffer at once. Otherwise the buffer grows as the bytes
// arrive, so that clients who announce large requests and send nothing cannot use up the rest.
func (c *conn) readPayload(r *frameReader, n, uncharged int) (p *payload, refusal error) {
	p = new(payload)
	if !r.has(n) {
		return p, nil
	}
	requests := c.server.Requests
	atOnce := n > uncharged && requests.Add(0)+int64(n) <= requests.Limit/2
	for len(p.Bytes) < n && r.err == nil {
		filled := len(p.Bytes)
		size := min(n, max(uncharged, 2*filled))
		if atOnce {
			size = n
		}
		if size > uncharged {
			refusal = c.raise(&p.charge, int64(size), n)
		}
		switch {
		case refusal != nil && filled > 0:
			return p, refusal
		case refusal != nil: // Others have just taken the room.
			p.charge.release()
			atOnce, refusal = false, nil
			continue
		}
		p.Grow(size)
		p.Bytes = p.Bytes[:size]
		r.read(p.Bytes[filled:])
	}
	return p, nil
}

// awaitInflating waits for memory to decompress or decode in. That needs no client, so the wait is short.
func (s *Server) awaitInflating(ctx context.Context, bytes int64) (release func(), err error) {
	bytes = min(bytes, s.Shares.KafkaInflated)
	if s.inflating.Acquire(ctx, bytes) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { s.inflating.Release(bytes) }, nil
}

// decode decodes the body of a request and frees it. It charges the result to res.
func (c *conn) decode(a api, req kmsg.Request, body *payload, res *response) error {
	size := len(body.Bytes)
	if size > unchargedBytes && !a.public {
		release, err := c.server.awaitInflating(c.ctx, int64(size)*decodedSizeRatio)
		if err != nil {
			return err
		}
		defer release()
	}
	// A handler may keep the request's bytes, so they must not be in a pooled buffer.
	if err := req.ReadFrom(bytes.Clone(body.Bytes)); err != nil {
		return malformed("the %s request of version %d cannot be decoded: %v", a.key.Name(), req.GetVersion(), err)
	}
	body.free()
	entries := countEntries(reflect.ValueOf(req).Elem())
	switch cost := int64(size) + int64(entries)*entryCost; {
	case cost <= unchargedCost:
		return nil
	case a.public:
		return malformed("the %s request has %d tagged fields", a.key.Name(), entries)
	case cost > c.server.Requests.Limit:
		return errs.LimitExceeded.New("the %s request lists %d things, which is more than the broker has memory for; "+
			"ask for fewer, or raise --max-memory", a.key.Name(), entries)
	default:
		return c.raise(&res.charge, cost, size)
	}
}

// countEntries returns how many elements of lists, and tagged fields, a part of a decoded request has.
func countEntries(v reflect.Value) (count int) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct && v.Type() == reflect.TypeFor[kmsg.Tags]():
		tags, _ := reflect.TypeAssert[*kmsg.Tags](v.Addr())
		return tags.Len()
	case kind == reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields also describes each field, which is slower, and this runs for every request.
			count += countEntries(v.Field(i))
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			count += 1 + countEntries(v.Index(i))
		}
	}
	return count
}

// reserve waits until the connection has room for bytes among the replies, which lasts until the claim's next Hold. It
// reports false if ctx ends or stop is closed first.
func (c *conn) reserve(ctx context.Context, stop <-chan struct{}, bytes int64) bool {
	for !c.claim.Reserve(bytes) {
		select {
		case <-c.claim.Granted():
		case <-ctx.Done():
			return false
		case <-stop:
			return false
		}
	}
	return true
}

// awaitRoomToReply holds back a large response while the memory for replies is full. Otherwise clients that do not read
// could add responses faster than they are cut off.
func (c *conn) awaitRoomToReply(bytes int64) {
	c.reserve(c.ctx, nil, bytes)
	c.claim.Hold(0)
}
