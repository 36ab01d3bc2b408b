package arus

import (
	"bytes"
	"errors"
	"net/url"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/wire"
)

// FuzzDelivery changes a delivery's bytes. The client must give the true records
// up to some point, and an error if that is not the end.
func FuzzDelivery(f *testing.F) {
	text := bytes.Repeat([]byte("a value,,"), decodeChunk)
	f.Add(text, uint16(0), []byte{}, uint16(0))
	f.Add(text, uint16(0), []byte{}, uint16(1))
	f.Add(text, uint16(15), []byte{0xff, 0xff, 0xff, 0x7f}, uint16(0))
	f.Add(text, uint16(2100), []byte{1}, uint16(0))
	f.Fuzz(func(t *testing.T, text []byte, pos uint16, flips []byte, cut uint16) {
		var records []batch.Record
		for value := range bytes.SplitSeq(text, []byte(",")) {
			records = append(records, batch.Record{Value: value})
		}
		var clean []byte
		for i, c := range []batch.Compression{batch.None, batch.Zstd, batch.LZ4} {
			clean = append(clean, batch.New(batch.Header{BaseOffset: int64(i * len(records)), Compression: c}, records...)...)
		}
		run := slices.Clone(clean[:len(clean)-int(cut)%batch.Overhead])
		for i, flip := range flips[:min(len(flips), 4)] { // A checksum of 32 bits finds every such change.
			run[(int(pos)+i)%len(run)] ^= flip
		}
		m := new(arusv1.Delivery)
		wire.SetBatches(m, run)

		var next int
		var err error
		for d := newDelivery(nil, 0, m); d.more() && err == nil; {
			var got []Record
			got, _, err = d.decodeNext()
			for _, r := range got {
				if r.Offset != int64(next) || !bytes.Equal(r.Value, records[next%len(records)].Value) {
					t.Fatalf("record %d is %+v", next, r)
				}
				next++
			}
		}
		if intact := bytes.Equal(run, clean); intact != (next == 3*len(records)) || intact == errors.Is(err, ErrStorageFailed) {
			t.Fatalf("got %d records, and the error %v", next, err)
		}
	})
}

// FuzzServers checks that an address is refused, or is nothing but a host and a port and keeps its need for TLS.
func FuzzServers(f *testing.F) {
	for _, server := range []string{"a:1", "[::1]:7450", "HTTPS://a/", "http://a:1/path", "https://user:secret@a", "a:1/", "a%41:1"} {
		f.Add(server)
	}
	f.Fuzz(func(t *testing.T, server string) {
		addrs, secure, err := (&Config{Servers: []string{server}}).parseServers()
		if err != nil {
			if !errors.Is(err, ErrInvalidRequest) {
				t.Fatal(err)
			}
			return
		}
		u, err := url.Parse(baseURL("http", addrs[0]))
		if err != nil || *u != (url.URL{Scheme: "http", Host: addrs[0]}) || u.Port() == "" || secure != strings.HasPrefix(strings.ToLower(server), "https://") {
			t.Fatalf("%q gave %q, secure %t; as a URL that is %#v, %v", server, addrs, secure, u, err)
		}
	})
}
