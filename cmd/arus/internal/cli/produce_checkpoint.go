package cli

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// checkpointFormat marks the checkpoints that this command writes. They are stored data, so another form needs another mark.
const checkpointFormat = "arus-produce/1"

// An inputCheckpoint says how much of an input a producer's name has stored.
type inputCheckpoint struct {
	Format  string `json:"format"`
	Topic   string `json:"topic"`
	TopicID string `json:"topic_id"`
	Records int64  `json:"records"`
	SHA256  string `json:"sha256"` // of those records
}

// An inputPosition counts and hashes the records read so far. It hashes records and not the input's bytes, so a file that
// was saved again with other line ends or another encoding still matches.
type inputPosition struct {
	topic *arusv1.Topic
	// flagHeaders is how many of each record's headers come from --header. They are not hashed, since they may differ by run.
	flagHeaders int

	records int64
	hash    hash.Hash
	scratch []byte
}

func newInputPosition(topic *arusv1.Topic, options recordio.Options) *inputPosition {
	return &inputPosition{topic: topic, flagHeaders: len(options.Headers), hash: sha256.New()}
}

func (p *inputPosition) add(r *arus.Record) {
	headers := r.Headers[:len(r.Headers)-p.flagHeaders]
	b := binary.AppendUvarint(p.scratch[:0], uint64(len(headers)))
	b = appendField(appendField(appendField(b, r.Key), r.Value), []byte(r.Route))
	for _, h := range headers {
		b = appendField(appendField(b, []byte(h.Name)), h.Value)
	}
	p.hash.Write(b)
	p.scratch = b
	p.records++
}

// appendField appends a field after its length. A nil field has the length -1.
func appendField(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}

func (p *inputPosition) checkpoint() inputCheckpoint {
	return inputCheckpoint{checkpointFormat, p.topic.GetName(), p.topic.GetId(), p.records, hex.EncodeToString(p.hash.Sum(nil))}
}

// skipStored reads the records that a name's checkpoint says are stored. It fails unless the input begins with them.
func (p *inputPosition) skipStored(in *recordio.Reader, file, name string, checkpoint []byte) error {
	if checkpoint == nil {
		return nil
	}
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%s; use another --producer, or start over with `arus transaction delete %s`", fmt.Sprintf(format, args...), name)
	}
	var stored inputCheckpoint
	switch err := json.Unmarshal(checkpoint, &stored); {
	case err != nil || stored.Format != checkpointFormat:
		return fmt.Errorf("producer %s has the checkpoint of another program; use another --producer", name)
	case stored.Topic != p.topic.GetName():
		return refuse("producer %s has stored its input in topic %s", name, stored.Topic)
	case stored.TopicID != p.topic.GetId():
		return refuse("topic %s was deleted and created again since producer %s stored %s in it", stored.Topic, name, ui.Count(stored.Records, "record"))
	}
	for p.records < stored.Records {
		record, err := in.Next()
		if errors.Is(err, io.EOF) {
			return atLine(file, 0, refuse("the input has only %s, but producer %s has stored %d", ui.Count(p.records, "record"), name, stored.Records))
		}
		if err != nil {
			return atLine(file, in.Line(), err)
		}
		p.add(&record)
	}
	if p.checkpoint() != stored {
		return atLine(file, 0, refuse("the input does not begin with the %s that producer %s has stored, or is read with other flags",
			ui.Count(stored.Records, "record"), name))
	}
	return nil
}
