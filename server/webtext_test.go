package server_test

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

// The tests of clients/web have Google's own library. These are the forms that it does not send.
func TestTheTextFormOfGRPCWeb(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{})
	root.topic("t", 1)
	message := must(proto.Marshal(&arusv1.PublishRequest{Topic: "t", Batch: batchOf("tea")}))(t)
	prefix := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
	encode := base64.StdEncoding.EncodeToString
	whole := encode(append(prefix, message...))

	stored := 0
	for _, client := range []visitor{root, root.overHTTP1()} {
		publish := func(body string) httpAnswer {
			return client.ask(http.MethodPost, arusv1connect.BrokerServicePublishProcedure, iotest.OneByteReader(strings.NewReader(body)),
				"Content-Type", "application/grpc-web-text+proto")
		}
		for _, body := range []string{whole, encode(prefix) + encode(message), whole[:7] + "\r\n" + whole[7:] + "\n"} {
			answer := publish(body)
			equal(t, "the type of the reply", answer.header.Get("Content-Type"), "application/grpc-web-text+proto")
			var reply []byte
			for i := 0; i < len(answer.body); i += 4 {
				reply = must(base64.StdEncoding.AppendDecode(reply, []byte(answer.body[i:i+4])))(t)
			}
			if !strings.HasSuffix(string(reply), "grpc-status: 0\r\n") {
				t.Fatalf("%q: got %q", body, reply)
			}
			stored++
		}
		for _, body := range []string{whole[:len(whole)-1], "not base64!!"} {
			answer := publish(body)
			if answer.header.Get("Grpc-Status") != "3" || !strings.Contains(answer.header.Get("Grpc-Message"), "must be base64") {
				t.Errorf("%q: got %+v", body, answer)
			}
		}
	}
	equal(t, "records stored", len(must(root.values("t", 0))(t)), stored)
}
