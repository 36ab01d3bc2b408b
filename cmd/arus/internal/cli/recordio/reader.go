package recordio

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/input"
)

// The formats of input.
const (
	Lines = "lines" // one value per line
	JSONL = "jsonl" // one JSON Object per line
	Raw   = "raw"   // the whole input is one value
)

// Options say how input becomes records.
type Options struct {
	Format string
	// KeySeparator, if not nil, splits each line of the Lines format into a key and a value.
	KeySeparator []byte
	// Key and Route are for records that have none. Headers follow a record's own.
	Key     []byte
	Route   string
	Headers []arus.Header
	// MaxRecordBytes is the topic's limit. Here it only bounds how much input is held in memory. A record that is a
	// little over the limit is still returned, and the producer refuses it.
	MaxRecordBytes int
}

// A Reader reads records.
type Reader struct {
	options Options
	lines   lineReader
	objects *objectParser
	rawRead bool
}

// NewReader returns a reader that never waits for more than the next record.
func NewReader(in io.Reader, options Options) *Reader {
	longest := options.MaxRecordBytes + len(options.KeySeparator)
	if options.Format == JSONL {
		const perByte, punctuation = len(`\u0000`), 128 << 10
		longest = perByte*options.MaxRecordBytes + punctuation
	}
	return &Reader{options: options, lines: lineReader{in: bufio.NewReaderSize(in, 64<<10), longest: longest}, objects: newObjectParser()}
}

// Line returns the number of the line that Next last returned or refused, or 0 for Raw.
func (r *Reader) Line() int64 { return r.lines.number }

// Next returns a record that is valid until the next call, or io.EOF. Any error is final.
func (r *Reader) Next() (record arus.Record, err error) {
	switch r.options.Format {
	case Raw:
		record.Value, err = r.nextRaw()
	case JSONL:
		record, err = r.nextObject()
	default:
		record, err = r.nextLine()
	}
	if errors.Is(err, errTooLong) {
		err = fmt.Errorf("the record is over the topic's limit of %d bytes; send less or raise its --max-record-bytes", r.options.MaxRecordBytes)
	}
	if record.Key == nil {
		record.Key = r.options.Key
	}
	record.Route = cmp.Or(record.Route, r.options.Route)
	record.Headers = append(record.Headers, r.options.Headers...)
	return record, err
}

func (r *Reader) nextRaw() ([]byte, error) {
	if r.rawRead {
		return nil, io.EOF
	}
	r.rawRead = true
	value, err := io.ReadAll(io.LimitReader(r.lines.in, int64(r.options.MaxRecordBytes)+1))
	if len(value) > r.options.MaxRecordBytes {
		return nil, errTooLong
	}
	return value, err
}

func (r *Reader) nextLine() (arus.Record, error) {
	for {
		line, err := r.lines.next()
		if err != nil || r.options.KeySeparator == nil {
			return arus.Record{Value: line}, err
		}
		// A spreadsheet saves an empty row as its tabs, so a blank line can hold the separator.
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		key, value, found := bytes.Cut(line, r.options.KeySeparator)
		if found {
			key, err = cleanKey(key)
			return arus.Record{Key: key, Value: value}, err
		}
		if len(input.TrimBytes(line)) > 0 {
			return arus.Record{}, fmt.Errorf("it has no %q to end its key", r.options.KeySeparator)
		}
	}
}

// cleanKey returns a line's key, cleaned by input.Key. It returns an error if the text is probably not the key that the
// user meant.
func cleanKey(written []byte) ([]byte, error) {
	key, err := input.Key(written)
	if err != nil {
		return nil, fmt.Errorf("the key %.64q: %w, or use --input jsonl to keep it", written, err)
	}
	// A spreadsheet puts quotes around a cell that holds the separator.
	if bytes.HasPrefix(key, []byte(`"`)) && bytes.Count(key, []byte(`"`))%2 == 1 {
		return nil, fmt.Errorf("the key %.64q ends inside quotes, which do not hide a separator; use another --key-separator, or --input jsonl", key)
	}
	return key, nil
}

func (r *Reader) nextObject() (arus.Record, error) {
	for {
		line, err := r.lines.next()
		if err != nil {
			return arus.Record{}, err
		}
		line = input.TrimBytes(line)
		if len(line) > 0 {
			return r.objects.parse(line)
		}
	}
}
