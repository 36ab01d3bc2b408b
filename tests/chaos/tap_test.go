package chaos

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/tests/chaos/history"
)

// The libraries hide epochs and commits from their users. So the run reads them off the
// wire: a tap follows a connection's HTTP/2 frames, and changes nothing.

var streamsTapped atomic.Int64

// A stream is one call of Consume.
type stream struct {
	run     *run
	name    string
	member  atomic.Bool // of one of the two main groups, and not a reader
	partial [2][]byte   // of the next message, by direction
}

// tap follows a connection in the protocol that its first byte shows.
func (r *run) tap() (out, back func(io.Reader)) {
	var isKafka atomic.Bool
	k := &kafkaTap{run: r}
	http2Out, http2Back := r.tapHTTP2()
	out = func(from io.Reader) {
		buffered := bufio.NewReader(from)
		first, err := buffered.Peek(1)
		if err != nil || first[0] == http2.ClientPreface[0] {
			http2Out(buffered)
			return
		}
		isKafka.Store(true)
		k.follow(buffered, k.noteRequest)
	}
	back = func(from io.Reader) {
		buffered := bufio.NewReader(from)
		_, err := buffered.Peek(1) // A broker answers Kafka's client only after out has seen the first byte.
		if err != nil || !isKafka.Load() {
			http2Back(buffered)
			return
		}
		k.follow(buffered, k.noteResponse)
	}
	return out, back
}

func (r *run) tapHTTP2() (out, back func(*bufio.Reader)) {
	var streams sync.Map // by HTTP/2's id
	follow := func(from io.Reader, way loopback.Direction) {
		framer := http2.NewFramer(nil, from)
		framer.ReadMetaHeaders = hpack.NewDecoder(64<<10, nil)
		for {
			frame, err := framer.ReadFrame()
			if err != nil {
				return
			}
			id := frame.Header().StreamID
			switch frame := frame.(type) {
			case *http2.MetaHeadersFrame:
				if frame.PseudoValue("path") == arusv1connect.BrokerServiceConsumeProcedure {
					streams.Store(id, &stream{run: r, name: fmt.Sprint("stream-", streamsTapped.Add(1))})
				}
			case *http2.DataFrame:
				if s, ok := streams.Load(id); ok {
					s.(*stream).take(frame, way)
				}
			}
		}
	}
	out = func(from *bufio.Reader) {
		if _, err := from.Discard(len(http2.ClientPreface)); err == nil {
			follow(from, loopback.Out)
		}
	}
	return out, func(from *bufio.Reader) { follow(from, loopback.Back) }
}

// take finds the messages in a stream's bytes. Connect and gRPC put flags and a length before each.
func (s *stream) take(frame *http2.DataFrame, way loopback.Direction) {
	const prefix = 5
	rest := append(s.partial[way], frame.Data()...) //nolint:gocritic // It is put back below.
	for len(rest) >= prefix {
		end := prefix + int(binary.BigEndian.Uint32(rest[1:]))
		if len(rest) < end {
			break
		}
		var err error
		if message := rest[prefix:end]; rest[0] != 0 { // It is Connect's end of the stream, which says why.
			s.add(history.Event{Op: history.Ended, Text: fmt.Sprintf("%.300s", message)})
		} else if way == loopback.Out {
			err = s.noteRequest(message)
		} else {
			err = s.noteResponse(message)
		}
		if err != nil {
			s.run.broke(s.name, err)
		}
		rest = rest[end:]
	}
	if s.partial[way] = rest; frame.StreamEnded() && way == loopback.Out {
		s.add(history.Event{Op: history.Leave})
	}
}

func (s *stream) add(e history.Event) {
	if e.Who = s.name; s.member.Load() {
		s.run.Add(e)
	}
}

func (s *stream) noteRequest(message []byte) error {
	var request arusv1.ConsumeRequest
	err := proto.Unmarshal(message, &request)
	if join := request.GetOpen().GetJoin(); history.TopicOf[join.GetGroup()] != "" {
		s.member.Store(true)
		s.add(history.Event{Op: history.Join, Group: join.GetGroup(), Member: join.GetMemberId()})
	}
	for _, command := range request.GetCommands() {
		e := history.Event{ID: command.GetId()}
		switch c := command.GetKind().(type) {
		case *arusv1.Command_Commit:
			e.Op, e.Epoch, e.Offset = history.Commit, c.Commit.GetEpoch(), c.Commit.GetOffset()
		case *arusv1.Command_Ack:
			e.Op, e.Epoch, e.Offsets = history.Ack, c.Ack.GetEpoch(), c.Ack.GetOffsets()
		case *arusv1.Command_Fail:
			e.Op, e.Epoch, e.Offset = history.Fail, c.Fail.GetEpoch(), c.Fail.GetOffset()
		case *arusv1.Command_Release:
			e.Op, e.Epoch, e.Offsets = history.Release, c.Release.GetEpoch(), c.Release.GetOffsets()
		case *arusv1.Command_Leave:
			e.Op = history.Leave
		default:
			continue
		}
		s.add(e)
	}
	return err
}

func (s *stream) noteResponse(message []byte) error {
	var response arusv1.ConsumeResponse
	if err := proto.Unmarshal(message, &response); err != nil {
		return err
	}
	switch e := response.GetEvent().GetKind().(type) {
	case *arusv1.Event_Assigned:
		for _, a := range e.Assigned.GetAssignments() {
			s.add(history.Event{Op: history.Assigned, Epoch: a.GetEpoch(), Partition: a.GetPartition(), Offset: a.GetOffset()})
		}
	case *arusv1.Event_Revoking:
		s.add(history.Event{Op: history.Revoking, Epoch: e.Revoking.GetEpoch()})
	case *arusv1.Event_Reply:
		if refusal := e.Reply.GetError(); refusal != nil {
			s.add(history.Event{Op: history.Denied, ID: e.Reply.GetId(), Text: refusal.GetMessage()})
		} else {
			s.add(history.Event{Op: history.Confirmed, ID: e.Reply.GetId()})
		}
	case *arusv1.Event_Delivery:
		return s.noteDelivery(message)
	}
	return nil
}

// noteDelivery reads the message again, with the codec that leaves batches as frames: some are compressed.
func (s *stream) noteDelivery(message []byte) error {
	var response arusv1.ConsumeResponse
	if err := wire.Binary().UnmarshalRead(s.run.ctx, bytes.NewBuffer(message), &response); err != nil {
		return err
	}
	d := response.GetEvent().GetDelivery()
	for item, err := range batch.Items(wire.Batches(d), 0) {
		if err != nil {
			return err
		}
		r := item.Decode()
		s.add(history.Event{
			Op: history.Delivered, Epoch: d.GetEpoch(), Partition: d.GetPartition(), Offset: item.Offset, Key: string(r.Key), Value: string(r.Value),
		})
	}
	return nil
}
