package integration

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
)

// flaggedFrames has three intact batches, of which the second has a flag that no version defines.
func flaggedFrames() []byte {
	const atHeader, atFlags, atHeaderCRC = 5, 65, 82
	flagged := frameAt(1)
	flagged[atFlags] = 0x80
	binary.LittleEndian.PutUint32(flagged[atHeaderCRC:], crc32.Checksum(flagged[atHeader:atHeaderCRC-1], crc32.MakeTable(crc32.Castagnoli)))
	return slices.Concat(frameAt(0), flagged, frameAt(2))
}

func TestAReaderStopsAtABatchWithAnUnknownFlag(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	r := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
	await(t, script.consumes).deliver(1, flaggedFrames())
	wantEqual(t, next(t, r, 1), 0)
	_, err := r.Next(bounded(t))
	wantError(t, err, arus.ErrStorageFailed, false)
	if !strings.Contains(err.Error(), "upgrade this client") {
		t.Errorf("got %v", err)
	}
}
