package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/internal/batch"
)

// checkFile reads a regular file to its end and rewinds it, so that a bad line is found before
// any record is stored. It leaves other input alone, since that can be read only once.
func checkFile(in *os.File, name string, options recordio.Options, needsKeys bool) error {
	info, err := in.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	start, err := in.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	for reader := recordio.NewReader(in, options); ; {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = checkLimits(&record, options.MaxRecordBytes)
		}
		if err == nil {
			err = checkTTL(&record)
		}
		if err == nil && needsKeys && record.Key == nil {
			err = errors.New("the record has no key, which a compacted topic needs")
		}
		if err != nil {
			return fmt.Errorf("%w; nothing was stored", atLine(name, reader.Line(), err))
		}
	}
	_, err = in.Seek(start, io.SeekStart)
	return err
}

// checkLimits refuses a record that the producer would not send.
func checkLimits(r *arus.Record, maxRecordBytes int) error {
	size := len(r.Key) + len(r.Value) + len(r.Route)
	for _, h := range r.Headers {
		size += len(h.Name) + len(h.Value)
	}
	switch {
	case size > maxRecordBytes:
		return fmt.Errorf("the record has %d bytes, over the topic's limit of %d; send less or raise its --max-record-bytes", size, maxRecordBytes)
	case len(r.Headers) > batch.MaxHeaders:
		return fmt.Errorf("the record has %d headers, over the limit of %d", len(r.Headers), batch.MaxHeaders)
	case len(r.Route) > batch.MaxRouteBytes:
		return fmt.Errorf("the route has %d bytes, over the limit of %d", len(r.Route), batch.MaxRouteBytes)
	}
	return checkSchedule(r)
}

// atLine says where in the input err arose. The file is empty for stdin, and the line is 0 for raw input.
func atLine(file string, line int64, err error) error {
	switch {
	case file != "" && line > 0:
		return fmt.Errorf("%s, line %d: %w", file, line, err)
	case file != "":
		return fmt.Errorf("%s: %w", file, err)
	case line > 0:
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}
