package wire

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestARefusalOfJSONNamesTheCause(t *testing.T) {
	publish, fetch, seek := new(arusv1.PublishRequest), new(arusv1.FetchRequest), new(arusv1.SeekGroupRequest)
	for _, c := range []struct {
		request    proto.Message
		text, want string
	}{
		{publish, `{"records":[{},{"payload":"tea"}]}`, `records[1] has the unknown field "payload"; its fields are key, keyBase64, value,`},
		{publish, `{"records":[{"headers":[{"key":"a","value":"b"}]}]}`, `records[0].headers[0] has the unknown field "key"; its fields are name, value,`},
		{publish, `{"records":[{"headers":{"a":"b"}}]}`, `records[0].headers must be a list of objects, whose fields are name, value,`},
		{publish, `{"batch":{"records":[{"vaule":""}]}}`, `batch.records[0] has the unknown field "vaule"`},
		{publish, `{"batch":{"compression":"zstd"}}`, `batch.compression cannot be "zstd"; use one of COMPRESSION_UNSPECIFIED, COMPRESSION_ZSTD`},
		{publish, `{"records":["tea"]}`, `records[0] must be an object`},
		{publish, "{\"records\":[{\"value\":{\"a\":\n 1}}]}", `records[0].value cannot be {"a": 1}; use a string`},
		{publish, `{"records":[{"key":"a","key_base64":""}]}`, `oneof arus.v1.TextRecord.key_form is already set`},
		{publish, `{"partition_count":1,"partitionCount":2}`, `the field "partitionCount" twice`},
		{publish, "{\"\u200btopic\":\"t\"}", `unknown field "\u200btopic"`},
		{publish, "{\u00a0\"topic\":\"t\"}", `(line 1:2): invalid value \u00a0`},
		{publish, "{\"topic\":\"caf\xe9\"}", "not UTF-8"},
		{publish, `{"topic":"a"} {"topic":"b"}`, "not one valid JSON object"},
		{publish, `{"topic":`, "not one valid JSON object"},
		{publish, `[]`, "the request must be an object"},
		{publish, "\ufeff\r\n", "the request is empty"},
		{fetch, `{"maxWait":"5m"}`, `maxWait cannot be "5m"; use a string of seconds`},
		{fetch, `{"start":{"time":"2026-01-31"}}`, `start.time cannot be "2026-01-31"; use a time such as`},
		{fetch, `{"start":{"edge":7}}`, "the value 7 of arus.v1.Position.edge"},
		{seek, `{"to":null,"dryrun":true}`, `the request has the unknown field "dryrun"; its fields are name, to, topic, partition, dryRun`},
		{seek, `{"dryRun":"yes"}`, `dryRun cannot be "yes"; use true or false`},
		{seek, `{"` + strings.Repeat("x", 1<<20) + `":1}`, "unknown field"},
	} {
		err := JSON().UnmarshalRead(t.Context(), strings.NewReader(c.text), proto.Clone(c.request))
		if !errors.Is(err, errs.InvalidRequest) || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 400 {
			t.Errorf("%.80s: got %.500v, want %s", c.text, err, c.want)
		}
	}
}

func TestOnlyTheBrokersCodecRefusesWhatItDoesNotKnow(t *testing.T) {
	for want, encoded := range map[string][]byte{
		"field 15 of arus.v1.FetchRequest":     {15 << 3, 1},
		"field 15 of arus.v1.Position":         {3<<3 | 2, 2, 15 << 3, 1},
		"field 15 of google.protobuf.Duration": {5<<3 | 2, 2, 15 << 3, 1},
		"the value 7 of arus.v1.Position.edge": {3<<3 | 2, 2, 1 << 3, 7},
		"FetchRequest.topic is encoded as":     {1 << 3, 1},
	} {
		err := BinaryRequests().UnmarshalRead(t.Context(), bytes.NewReader(encoded), new(arusv1.FetchRequest))
		if !errors.Is(err, errs.InvalidRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if err := Binary().UnmarshalRead(t.Context(), bytes.NewReader(encoded), new(arusv1.FetchRequest)); err != nil {
			t.Errorf("%s: a client's codec gave %v", want, err)
		}
	}
}
