package chaos

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/tests/chaos/history"
)

// A kafkaTap reads commits, fetched offsets and share sessions off a connection of Kafka's protocol, and changes nothing. A client retries
// without telling its user, so only the wire shows each request that may take effect.
type kafkaTap struct {
	run     *run
	pending sync.Map // of tappedRequest, by correlation id

	opening sync.Once
	session string // names its share session; set before the first ShareFetch is in pending
}

type tappedRequest struct {
	kmsg.Request
	id     uint64
	client string
}

var tappedKeys = []kmsg.Key{kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.JoinGroup, kmsg.ShareFetch, kmsg.ShareAcknowledge}

// fencing has the errors with which a broker promises that it has not stored a commit.
var fencing = []error{
	kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch,
}

// follow passes each frame to note, until the connection ends.
func (k *kafkaTap) follow(from *bufio.Reader, note func(*kbin.Reader) error) {
	var frame []byte
	for {
		var size uint32
		if binary.Read(from, binary.BigEndian, &size) != nil {
			return
		}
		frame = slices.Grow(frame[:0], int(size))[:size]
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		if err := note(&kbin.Reader{Src: frame}); err != nil {
			k.run.broke("the tap of Kafka's protocol", err)
		}
	}
}

func (k *kafkaTap) noteRequest(frame *kbin.Reader) error {
	key, version, correlation := kmsg.Key(frame.Int16()), frame.Int16(), frame.Int32()
	if !slices.Contains(tappedKeys, key) {
		return nil
	}
	request := tappedRequest{Request: key.Request(), id: k.run.kafkaRequests.Add(1), client: frame.String()}
	request.SetVersion(version)
	if request.IsFlexible() {
		kmsg.SkipTags(frame)
	}
	if err := request.ReadFrom(frame.Src); err != nil {
		return err
	}
	switch body := request.Request.(type) {
	case *kmsg.JoinGroupRequest: // franz-go falls back to the classic protocol without an error.
		return unless(body.Group != history.KIP848Group, "%s joins group %s with the classic protocol", request.client, body.Group)
	case *kmsg.ShareFetchRequest:
		k.noteShareFetch(request, body)
	case *kmsg.ShareAcknowledgeRequest:
		k.noteShareAcknowledge(request, body)
	case *kmsg.OffsetFetchRequest:
		k.add(request, history.Event{Op: history.OffsetsAsked})
	case *kmsg.OffsetCommitRequest:
		for _, topic := range body.Topics {
			for _, p := range topic.Partitions {
				k.add(request, history.Event{Op: history.OffsetCommit, Group: body.Group, Partition: p.Partition, Offset: p.Offset})
			}
		}
	}
	k.pending.Store(correlation, request)
	return nil
}

func (k *kafkaTap) noteResponse(frame *kbin.Reader) error {
	found, ok := k.pending.LoadAndDelete(frame.Int32())
	if !ok {
		return nil
	}
	request := found.(tappedRequest)
	response := request.ResponseKind()
	if response.IsFlexible() {
		kmsg.SkipTags(frame)
	}
	if err := response.ReadFrom(frame.Src); err != nil {
		return err
	}
	switch body := response.(type) {
	case *kmsg.OffsetFetchResponse:
		return k.noteOffsets(request, body)
	case *kmsg.ShareFetchResponse:
		return k.noteShareFetched(request, body)
	case *kmsg.ShareAcknowledgeResponse:
		k.noteShareAcknowledged(request, body)
		return nil
	}
	for _, topic := range response.(*kmsg.OffsetCommitResponse).Topics {
		for _, p := range topic.Partitions {
			err := kerr.ErrorForCode(p.ErrorCode)
			if err == nil {
				k.add(request, history.Event{Op: history.OffsetCommitted, Group: request.group(), Partition: p.Partition})
			} else if slices.ContainsFunc(fencing, func(fence error) bool { return errors.Is(err, fence) }) {
				k.add(request, history.Event{Op: history.OffsetFenced, Group: request.group(), Partition: p.Partition, Text: err.Error()})
			}
		}
	}
	return nil
}

// group returns the group of an OffsetCommit.
func (r tappedRequest) group() string { return r.Request.(*kmsg.OffsetCommitRequest).Group }

func (k *kafkaTap) noteOffsets(request tappedRequest, response *kmsg.OffsetFetchResponse) error {
	const firstWithGroups = 8
	if response.Version < firstWithGroups {
		return fmt.Errorf("version %d of OffsetFetch is too old to be read here", response.Version)
	}
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				if group.ErrorCode == 0 && p.ErrorCode == 0 && slices.Contains(history.KafkaGroups, group.Group) {
					k.add(request, history.Event{Op: history.OffsetShown, Group: group.Group, Partition: p.Partition, Offset: p.Offset})
				}
			}
		}
	}
	return nil
}

func (k *kafkaTap) add(request tappedRequest, e history.Event) {
	e.Who, e.ID = request.client, request.id
	k.run.Add(e)
}
