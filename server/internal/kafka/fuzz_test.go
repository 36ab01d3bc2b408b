package kafka_test

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
	"github.com/arusmq/arus/server/internal/budget"
)

// Whatever a client sends before it closes its side, the broker ends the connection and logs no error or panic.
func FuzzConnection(f *testing.F) {
	for _, p := range slices.Concat(dataProbes(), groupProbes(), adminProbes()) {
		for _, version := range []int16{1, 4, 9} {
			p.request.SetVersion(min(version, p.request.MaxVersion()))
			f.Add(frameOf(p.request, 1))
		}
	}
	token := "\x00root\x00x"
	f.Add(slices.Concat(frameOf(&kmsg.ApiVersionsRequest{Version: 9}, 1), frameOf(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, 2), []byte{0, 0, 0, 7}, []byte(token)))
	f.Add(slices.Concat(frameOf(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, 1), frameOf(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)}, 2)))
	f.Add(slices.Concat(frameOf(produceRequest(mine, 0, batchOf(numbering{}, "a", "b")), 1), frameOf(fetchRequest(mine, 0, 0), 2)))

	// With no admin grant, no input can make the broker slow for those after it.
	rules := saveAccessRules(f, accessRules+"  - {to: [anyone], allow: [produce, consume], topics: [mine], groups: [mine-group]}\n")
	log := new(brokerLog)
	b := testbroker.Start(f, server.Config{AuthFile: rules, AutoCreateTopics: true, MaxMemoryBytes: budget.Least, Logger: log.logger()})
	f.Fuzz(func(t *testing.T, sent []byte) {
		w := dial(t, b)
		go func() {
			_, _ = w.Write(sent) // The broker may close the connection first.
			_ = w.Conn.(*net.TCPConn).CloseWrite()
		}()
		if _, err := io.Copy(io.Discard, w); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the connection stayed open")
		}
		if text := log.take(); strings.Contains(text, "level=ERROR") {
			t.Fatal(text)
		}
	})
}
