//go:build !race

package overload

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

const (
	floodTopic   = "flood"
	backlogTopic = "backlog"
	// maxFloodBytes stops a flood's producers, so that a test which hangs cannot fill the disk.
	maxFloodBytes = 8 << 30
	retryPause    = 250 * time.Millisecond
)

// A flood is many clients with a connection each that ignore the broker's limits. They speak Connect by hand, from
// bytes that they share, so that they are much faster than the broker and take little memory.
type flood struct {
	t       testing.TB
	addr    string
	ctx     context.Context
	stop    func()
	clients sync.WaitGroup

	sent, refusals atomic.Int64

	mu     sync.Mutex
	stored []*arusv1.Stored
}

// A behavior is what a client does with its connection, until the flood ends.
type behavior struct {
	use func(f *flood, conn *http.ClientConn, index int)
	// frozen has it stop reading its socket, as a suspended process does. Other clients that do not read let their window fill.
	frozen bool
}

func newFlood(t testing.TB, addr string) *flood {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	f := &flood{t: t, addr: addr, ctx: ctx}
	f.stop = func() {
		cancel()
		f.clients.Wait()
	}
	t.Cleanup(f.stop)
	return f
}

// start connects n clients, of each behavior in turn, and starts them together.
func (f *flood) start(n int, behaviors ...behavior) {
	var conns []*http.ClientConn
	for i := range n {
		conns = append(conns, f.dial(behaviors[i%len(behaviors)].frozen))
	}
	for i, conn := range conns {
		f.clients.Go(func() { behaviors[i%len(behaviors)].use(f, conn, i) })
	}
}

func (f *flood) dial(frozen bool) *http.ClientConn {
	socket, err := net.Dial("tcp", f.addr)
	check(f.t, err)
	f.clients.Go(func() {
		<-f.ctx.Done()
		_, _ = socket.(*net.TCPConn).SetLinger(0), socket.Close() // What it has yet to send is dropped.
	})
	// With default socket buffers, the kernel would hold gigabytes of the flood.
	check(f.t, errors.Join(socket.(*net.TCPConn).SetReadBuffer(64<<10), socket.(*net.TCPConn).SetWriteBuffer(128<<10)))
	wrapped, window := socket, 64<<10
	if frozen {
		wrapped, window = &frozenConn{Conn: socket, thawed: f.ctx.Done()}, 64<<20
	}
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true,
		HTTP2:       &http.HTTP2Config{MaxReceiveBufferPerStream: window},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return wrapped, nil },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(f.ctx, "http", f.addr)
	check(f.t, err)
	return conn
}

// A frozenConn reads its first few kilobytes only.
type frozenConn struct {
	net.Conn
	thawed <-chan struct{}
	read   int
}

func (c *frozenConn) Read(p []byte) (int, error) {
	if c.read > 16<<10 {
		<-c.thawed
	}
	n, err := c.Conn.Read(p)
	c.read += n
	return n, err
}

// call returns the reply, or nil if the connection or the stream has ended. The flood's end closes it.
func (f *flood) call(conn *http.ClientConn, procedure, contentType string, body io.Reader) (reply io.ReadCloser, status int) {
	req, _ := http.NewRequestWithContext(f.ctx, http.MethodPost, "http://"+f.addr+procedure, body) // The URL is sound.
	req.Header.Set("Content-Type", contentType)
	res, err := conn.RoundTrip(req)
	if err != nil {
		return nil, 0
	}
	return res.Body, res.StatusCode
}

const (
	unary     = "application/proto"
	streaming = "application/connect+proto"
)

func encode(m proto.Message) []byte {
	b, _ := proto.Marshal(m) // Its strings are all valid.
	return b
}

func envelope(m proto.Message) []byte {
	b := encode(m)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(b))), b...)
}

// readEnvelope returns a stream's next message, or its end-of-stream envelope.
func readEnvelope(r io.Reader) (message []byte, last bool, err error) {
	var prefix [5]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, false, err
	}
	message = make([]byte, binary.BigEndian.Uint32(prefix[1:]))
	_, err = io.ReadFull(r, message)
	return message, prefix[0] != 0, err
}

// A repeater gives a message over and over.
type repeater struct {
	flood   *flood
	message []byte
	at      int
}

func (r *repeater) Read(p []byte) (n int, err error) {
	if r.flood.sent.Add(int64(len(p))) > maxFloodBytes || r.flood.ctx.Err() != nil {
		return 0, context.Canceled
	}
	for n < len(p) {
		copied := copy(p[n:], r.message[r.at:])
		n, r.at = n+copied, (r.at+copied)%len(r.message)
	}
	return n, nil
}

func batchOf(records, recordBytes int) *arusv1.Batch {
	batch := new(arusv1.Batch)
	for range records {
		batch.Records = append(batch.Records, &arusv1.Record{Value: make([]byte, recordBytes)})
	}
	return batch
}

// requestOf returns an enveloped request of so many sends of a batch.
func requestOf(sends int, batch *arusv1.Batch) []byte {
	req := new(arusv1.ProduceRequest)
	for range sends {
		req.Sends = append(req.Sends, &arusv1.Send{Topic: floodTopic, Batch: batch})
	}
	return envelope(req)
}

// again reports, after a pause, whether a client whose call has ended should make another.
func (f *flood) again(conn *http.ClientConn) bool {
	select {
	case <-f.ctx.Done():
		return false
	case <-time.After(retryPause):
		return conn.Err() == nil && f.sent.Load() < maxFloodBytes
	}
}

// streamer sends a request again and again, without waiting for the results.
func streamer(request []byte) behavior {
	return behavior{use: func(f *flood, conn *http.ClientConn, _ int) {
		for more := true; more; more = f.again(conn) {
			if reply, _ := f.call(conn, arusv1connect.BrokerServiceProduceProcedure, streaming, &repeater{flood: f, message: request}); reply != nil {
				f.readResults(reply)
				_ = reply.Close()
			}
		}
	}}
}

func (f *flood) readResults(reply io.Reader) {
	for {
		message, last, err := readEnvelope(reply)
		if err != nil {
			return
		}
		if last {
			var end struct{ Error json.RawMessage }
			_ = json.Unmarshal(message, &end) // If it fails there is no code, which is not a refusal.
			f.refused(end.Error)
			return
		}
		var res arusv1.ProduceResponse
		if err := proto.Unmarshal(message, &res); err != nil {
			f.t.Error(err)
		}
		for _, result := range res.GetResults() {
			f.note(result.GetOutcomes())
		}
	}
}

// deafStreamer is a streamer that never reads its results.
func deafStreamer(request []byte) behavior {
	return behavior{use: func(f *flood, conn *http.ClientConn, _ int) {
		f.call(conn, arusv1connect.BrokerServiceProduceProcedure, streaming, &repeater{flood: f, message: request})
	}}
}

// publisher keeps several unary calls under way.
func publisher(batch *arusv1.Batch) behavior {
	const calls = 3
	request := encode(&arusv1.PublishRequest{Topic: floodTopic, Batch: batch})
	return behavior{use: func(f *flood, conn *http.ClientConn, _ int) {
		for range calls {
			f.clients.Go(func() {
				for more := true; more; {
					more = f.publish(conn, request) || f.again(conn)
				}
			})
		}
	}}
}

func (f *flood) publish(conn *http.ClientConn, request []byte) (stored bool) {
	body := io.LimitReader(&repeater{flood: f, message: request}, int64(len(request)))
	reply, status := f.call(conn, arusv1connect.BrokerServicePublishProcedure, unary, body)
	if reply == nil {
		return false
	}
	defer reply.Close()
	var res arusv1.PublishResponse
	switch answer, err := io.ReadAll(reply); {
	case err != nil:
		return false
	case status != http.StatusOK:
		f.refused(answer)
		return false
	case proto.Unmarshal(answer, &res) != nil:
		f.t.Errorf("the reply is %q", answer)
	}
	f.note(res.GetOutcomes())
	return true
}

// refused counts a call's error, which must be one that tells a client to try again.
func (f *flood) refused(text []byte) {
	var failure struct{ Code string }
	_ = json.Unmarshal(text, &failure) // Likewise.
	if f.refusals.Add(1); failure.Code != "resource_exhausted" && failure.Code != "unavailable" && f.ctx.Err() == nil {
		f.t.Errorf("a producer was told %s", text)
	}
}

func (f *flood) note(outcomes []*arusv1.Outcome) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, outcome := range outcomes {
		if stored := outcome.GetStored(); stored != nil {
			f.stored = append(f.stored, stored)
		}
	}
}

func (f *flood) acknowledged() []*arusv1.Stored {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.stored)
}

// idler makes one call, and never reads the reply.
func idler(procedure, contentType string, request func(index int) []byte) behavior {
	return behavior{use: func(f *flood, conn *http.ClientConn, index int) {
		body := io.Reader(bytes.NewReader(request(index)))
		if procedure == arusv1connect.BrokerServiceConsumeProcedure {
			body = f.leftOpen(request(index))
		}
		if _, status := f.call(conn, procedure, contentType, body); status != 0 && status != http.StatusOK && status != http.StatusServiceUnavailable {
			f.t.Errorf("%s gave status %d", procedure, status)
		}
	}}
}

// leftOpen returns a body that has a request, and then nothing until the flood ends.
func (f *flood) leftOpen(request []byte) io.Reader {
	return io.MultiReader(bytes.NewReader(request), silence(f.ctx.Done()))
}

type silence <-chan struct{}

func (s silence) Read([]byte) (int, error) {
	<-s
	return 0, context.Canceled
}

func (m behavior) freeze() behavior {
	m.frozen = true
	return m
}
