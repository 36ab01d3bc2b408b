package coordinator

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/consumergroup/internal/deadletter"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

const maxDeadLetterFilterBytes = 4 << 10

// One call that lists or counts dead letters stops reading once it reaches any of these limits.
const (
	searchDeadLetters = 20_000
	searchBytes       = 16 << 20
	searchTime        = time.Second
)

// CheckDeadLetterFeatures refuses a dead-letter request that uses features added after release 1, while the cluster
// might still have a broker of release 1. That broker would not serve the request as written.
func (c *Coordinator) CheckDeadLetterFeatures(request any) error {
	isNew := true
	switch req := request.(type) {
	case *arusv1.ListDeadLettersRequest:
		isNew = !proto.Equal(req, &arusv1.ListDeadLettersRequest{Group: req.GetGroup(), PageToken: req.GetPageToken()})
	case choice:
		isNew = req.GetSelection() != nil || req.GetTopicId() != ""
	}
	if !isNew {
		return nil
	}
	return c.node.Require(feature.Release2, "filtering, counting or previewing dead letters")
}

// ReadsRecords reports whether a filter looks at errors or keys, which requires permission to read the records.
func ReadsRecords(filter *arusv1.DeadLetterFilter) bool {
	return filter.GetErrorForm() != nil || filter.GetKeyForm() != nil
}

// A deadLetterSearch applies a filter to a group's dead letters, as they were when it began.
type deadLetterSearch struct {
	node       *cluster.Node
	logs       logReader
	leadership *leadership
	view       consumergroup.View
	filter     *arusv1.DeadLetterFilter
	key        []byte // the key that the filter asks for
	reader     Reader
	// candidates are the dead letters within the filter's times and offsets.
	candidates []*stored.Range
}

func (c *Coordinator) beginSearch(ctx context.Context, group string, filter *arusv1.DeadLetterFilter, reader Reader) (*deadLetterSearch, error) {
	if err := checkDeadLetterFilter(filter); err != nil {
		return nil, err
	}
	lead, view, err := c.view(group)
	if err != nil {
		return nil, err
	}
	s := &deadLetterSearch{node: c.node, logs: c.logs, leadership: lead, view: view, filter: filter, reader: reader}
	s.key = append([]byte(filter.GetKey()), filter.GetKeyBase64()...) // At most one is set.
	start, err := s.resolve(ctx, filter.GetSince(), 0)
	if err != nil {
		return nil, err
	}
	end, err := s.resolve(ctx, filter.GetUntil(), noEnd)
	if err != nil {
		return nil, err
	}
	s.candidates = between(view.DeadLetters, start, end)
	return s, nil
}

func checkDeadLetterFilter(filter *arusv1.DeadLetterFilter) error {
	if size := proto.Size(filter); size > maxDeadLetterFilterBytes {
		return errs.LimitExceeded.New("a filter of dead letters has at most %d bytes, not %d", maxDeadLetterFilterBytes, size)
	}
	if text, set := filter.GetErrorForm().(*arusv1.DeadLetterFilter_ErrorContains); set && text.ErrorContains == "" {
		return errs.InvalidRequest.New("error_contains is empty, which every error would match; give some text, or leave it out")
	}
	for _, position := range []*arusv1.Position{filter.GetSince(), filter.GetUntil()} {
		switch {
		case position != nil && position.GetAt() == nil:
			return errs.InvalidRequest.New("since and until each need an edge, an offset or a time")
		case position.GetOffset() < 0:
			return errs.InvalidRequest.New("a dead letter's offset is 0 or more, not %d", position.GetOffset())
		case position.GetTime() != nil && !position.GetTime().IsValid():
			return errs.InvalidRequest.New("the time in since or until is out of range")
		}
	}
	return nil
}

// resolve returns the offset of a position in the dead-letter topic.
func (s *deadLetterSearch) resolve(ctx context.Context, position *arusv1.Position, ifUnset int64) (int64, error) {
	switch {
	case position == nil || len(s.view.DeadLetters) == 0:
		return ifUnset, nil
	case position.GetEdge() == arusv1.Edge_EDGE_LATEST:
		return noEnd, nil
	case position.GetTime() == nil:
		return position.GetOffset(), nil
	}
	topic, err := s.node.Topic(ctx, names.DeadLetterTopic(s.view.Group.GetName()), "")
	if err != nil {
		return 0, err
	}
	offset, _, err := s.node.Seek(ctx, topic, 0, position)
	return offset, err
}

// limitTo restricts the search to the dead letters that an earlier count saw: those below the offset before. It fails
// if topicID is not the id of the group's current dead-letter topic.
func (s *deadLetterSearch) limitTo(topicID string, before int64) error {
	if before < 0 || before > 0 && topicID == "" {
		return errs.InvalidRequest.New("a selection's before and topic_id must be as a count of dead letters gave them")
	}
	s.candidates = between(s.candidates, 0, before)
	return s.view.CheckDeadLetterTopic(topicID)
}

// examine decodes a dead letter, and reports whether it matches the filter. It fails if the caller is not allowed to
// read the dead letter. That check comes first, so that the outcome reveals nothing about the key or the error text.
func (s *deadLetterSearch) examine(item batch.Item) (letter deadletter.Letter, matches bool, err error) {
	letter, err = deadletter.Unwrap(item.Decode())
	if err != nil {
		return letter, false, err
	}
	if err := s.reader.ReadsAll(letter.Topic); err != nil {
		return letter, false, err
	}
	if s.filter.GetKeyForm() != nil && (letter.Record.Key == nil || !bytes.Equal(letter.Record.Key, s.key)) {
		return letter, false, nil
	}
	if exact, set := s.filter.GetErrorForm().(*arusv1.DeadLetterFilter_ErrorEquals); set {
		return letter, letter.Error == exact.ErrorEquals, nil
	}
	return letter, strings.Contains(letter.Error, s.filter.GetErrorContains()), nil
}

// oldestFirst yields the dead letters in the wanted ranges, oldest first.
func (s *deadLetterSearch) oldestFirst(ctx context.Context, wanted []*stored.Range) iter.Seq2[batch.Item, error] {
	return s.logs.deadLetters(ctx, s.view.Group.GetName(), wanted)
}

// newestFirst yields the dead letters in the wanted ranges, newest first. A log can only be read forwards, so it reads
// a chunk at a time and reverses each chunk. It puts fewer records in a chunk when they are large.
func (s *deadLetterSearch) newestFirst(ctx context.Context, wanted []*stored.Range) iter.Seq2[batch.Item, error] {
	const firstChunk, largestChunk = 128, 4_096 // records
	return func(yield func(batch.Item, error) bool) {
		for rest, n := wanted, int64(firstChunk); len(rest) > 0; {
			start := startOfLast(rest, n)
			chunk, whole, err := s.readChunk(ctx, between(rest, start, noEnd))
			if err != nil {
				yield(batch.Item{}, err)
				return
			}
			if !whole {
				n = max(1, min(n, int64(len(chunk)))/2)
				continue
			}
			for _, item := range slices.Backward(chunk) {
				if !yield(item, nil) {
					return
				}
			}
			rest = between(rest, 0, start)
			n = min(2*n, largestChunk)
		}
	}
}

// readChunk returns copies of the wanted dead letters. If they total more than 4 MiB, it stops early and whole is
// false. The first is returned whatever its size.
func (s *deadLetterSearch) readChunk(ctx context.Context, wanted []*stored.Range) (chunk []batch.Item, whole bool, err error) {
	const chunkBytes = 4 * pageBytes
	size := 0
	for item, err := range s.oldestFirst(ctx, wanted) {
		if err != nil {
			return nil, false, err
		}
		size += len(item.Encoded)
		if size > chunkBytes && len(chunk) > 0 {
			return chunk, false, nil
		}
		item.Encoded = bytes.Clone(item.Encoded) // The original keeps its whole batch in memory.
		chunk = append(chunk, item)
	}
	return chunk, true, nil
}

// A searchBudget bounds what one call reads.
type searchBudget struct {
	letters, bytes int
	began          time.Time
}

// admit reports whether the call may examine one more dead letter. The first is always admitted.
func (b *searchBudget) admit(item batch.Item) bool {
	if b.letters == 0 {
		b.began = time.Now()
	} else if b.letters >= searchDeadLetters || b.bytes >= searchBytes || time.Since(b.began) >= searchTime {
		return false
	}
	b.letters++
	b.bytes += len(item.Encoded)
	return true
}

// A Reader holds the permissions of a search's caller. A dead letter is shown only to a caller who is allowed to read
// every record of its source topic.
type Reader interface {
	// ReadsAll fails unless the caller may see every record of the topic.
	ReadsAll(topic string) error
	// Encode returns the reader as the value of an HTTP header, for a coordinator on another broker.
	Encode() string
}
