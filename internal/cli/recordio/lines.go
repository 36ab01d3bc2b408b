package recordio

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

var (
	errTooLong = errors.New("the input is too long")
	errUTF16   = errors.New("the input is UTF-16; convert it to UTF-8 first, as with `iconv -f UTF-16 -t UTF-8`")
	errLoneCR  = errors.New("it has a CR but no LF; if CR ends the lines, convert them with `tr '\\r' '\\n'`, or else use --input raw")

	utf8Mark = []byte("\ufeff")
)

// lineReader returns each line as soon as it is whole. Unlike bufio.Scanner,
// it never passes off what it read before an error as a line.
type lineReader struct {
	in      *bufio.Reader
	longest int
	number  int64 // of the last line that was returned or refused
	line    []byte
}

// next returns a line without its LF or CRLF. It is valid until the next call.
func (r *lineReader) next() ([]byte, error) {
	r.number++
	line, err := r.read()
	if r.number == 1 {
		if bytes.HasPrefix(line, []byte("\xff\xfe")) || bytes.HasPrefix(line, []byte("\xfe\xff")) {
			return nil, errUTF16
		}
		// An old Mac's whole file would pass for one line.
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

func (r *lineReader) read() ([]byte, error) {
	for r.line = r.line[:0]; len(r.line) <= len(utf8Mark)+r.longest+len("\r"); {
		piece, err := r.in.ReadSlice('\n')
		if r.line = append(r.line, piece...); !errors.Is(err, bufio.ErrBufferFull) {
			return r.line, err
		}
	}
	return r.line, errTooLong
}
