package cli

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/secret"

	"go.uber.org/goleak"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/replication/peer"
)

// The commands are tested through the built binary, in the tests folder. Here
// is only what a real broker cannot be made to do on cue.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestIsLoopback(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1:1": true, "127.8.8.8:1": true, "[::1]:1": true, "LocalHost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.example:1": false,
	} {
		if got := peer.IsLoopback(address); got != want {
			t.Errorf("peer.IsLoopback(%q) = %v", address, got)
		}
	}
}

func TestASecretIsTheSameHoweverItWasSaved(t *testing.T) {
	for _, saved := range []string{
		"ab\ncd", "ab\ncd\n", "ab\r\ncd\r\n\r\n", "\ufeffab\r\ncd\r\n", " ab \ncd\t\n",
		"\xff\xfea\x00b\x00\r\x00\n\x00c\x00d\x00",
	} {
		if got, err := secret.Read(strings.NewReader(saved)); got != "ab cd" || err != nil {
			t.Errorf("%q gives %q, %v", saved, got, err)
		}
	}
	const random = "\x80\xfe\x00\xc3"
	if got, err := secret.Read(strings.NewReader(random)); got != random || err != nil {
		t.Errorf("bytes that are not text give %q, %v", got, err)
	}
}

func TestUploadKeepsTheOrderOfTheInput(t *testing.T) {
	for input, want := range map[string]struct{ receipts, err string }{
		"a\nb\nc\n":   {receipts: "0 1 2"},
		"a\nbad\nc\n": {receipts: "0", err: "in.txt, line 2: refused; 1 record before it and 1 after it stored"},
		"bad\nbad\n":  {err: "in.txt, line 1: refused; nothing was stored"},
	} {
		var receipts strings.Builder
		var answers []func()
		send := func(_ context.Context, r *arus.Record, done arus.Callback) error {
			receipt, err := arus.Receipt{Offset: int64(len(answers))}, error(nil)
			if string(r.Value) == "bad" {
				err = errors.New("refused")
			}
			answers = append(answers, func() { done(receipt, err) })
			return nil
		}
		answerBackwards := func() error {
			for i := range answers {
				answers[len(answers)-1-i]()
			}
			return nil
		}
		in := recordio.NewReader(strings.NewReader(input), recordio.Options{MaxRecordBytes: 1024})
		var message string
		if err := newUpload("in.txt", &receipts).run(t.Context(), in, send, answerBackwards); err != nil {
			message = err.Error()
		}
		offsets := strings.NewReplacer(`{"partition":0,"offset":`, "", "}\n", " ").Replace(receipts.String())
		if strings.TrimSpace(offsets) != want.receipts || message != want.err {
			t.Errorf("%q: got %q and %q, want %q", input, offsets, message, want)
		}
	}
}
