package recordio

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	errTooLong  = errors.New("the input is too long")
	errNotUTF16 = errors.New("the input begins as UTF-16 text does, but is not; save it as UTF-8, or use --input raw")
	errLoneCR   = errors.New("it has a CR but no LF; if CR ends the lines, convert them with `tr '\\r' '\\n'`, or else use --input raw")

	utf8Mark = []byte("\ufeff")
)

// lineReader returns each line as soon as it is complete. Unlike bufio.Scanner, it never returns the bytes before an
// error as a line.
type lineReader struct {
	in      *bufio.Reader
	longest int
	number  int64 // of the last line that was returned or refused
	line    []byte
	utf16   bool
}

// next returns a line without its LF or CRLF. It is valid until the next call.
func (r *lineReader) next() ([]byte, error) {
	r.number++
	if r.number == 1 {
		if err := r.decodeIfUTF16(); err != nil {
			return nil, err
		}
	}
	line, err := r.read()
	// Invalid UTF-16 decodes to U+FFFD. UTF-32, whose byte-order mark can look the same, decodes with NULs.
	if r.utf16 && bytes.ContainsAny(line, "\x00\ufffd") {
		return nil, errNotUTF16
	}
	if r.number == 1 {
		// A file whose lines end in CR alone, as on an old Mac, would be read as one line.
		if (errors.Is(err, io.EOF) || errors.Is(err, errTooLong)) && bytes.Contains(line, []byte("\r")) {
			return nil, errLoneCR
		}
		line = bytes.TrimPrefix(line, utf8Mark)
	}
	switch {
	case err == nil:
		return bytes.TrimSuffix(line[:len(line)-1], []byte("\r")), nil
	case errors.Is(err, io.EOF) && len(line) > 0:
		return line, nil
	}
	return nil, err
}

// decodeIfUTF16 turns input with a UTF-16 byte-order mark into UTF-8. Other input does not go
// through the decoder, which waits for three bytes and so would hold back a short first line.
func (r *lineReader) decodeIfUTF16() error {
	start, err := r.in.Peek(1)
	if err != nil || start[0] < 0xfe {
		return err
	}
	mark, _ := r.in.Peek(2) // If the input has only one byte, it has no mark, and a later read gets the same EOF.
	r.utf16 = string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff"
	if r.utf16 {
		r.in = bufio.NewReader(transform.NewReader(r.in, unicode.BOMOverride(transform.Nop)))
	}
	return nil
}

func (r *lineReader) read() ([]byte, error) {
	for r.line = r.line[:0]; len(r.line) <= len(utf8Mark)+r.longest+len("\r"); {
		piece, err := r.in.ReadSlice('\n')
		r.line = append(r.line, piece...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return r.line, err
		}
	}
	return r.line, errTooLong
}
