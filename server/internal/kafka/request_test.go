package kafka_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/names"
)

func TestAKafkaConsumerRepliesOverHTTP(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	fillPartitions(t, b, "t", 1, "first")
	member := groupMember(t, b, "g")
	consumeAndCommit(t, member, 1, "first")

	ctx, client, outcome := patient(t), nativeClient(t, b), make(chan string, 1)
	go func() {
		reply, err := client.Request(ctx, &arus.Record{Topic: "t", Value: []byte("tea")})
		if err != nil {
			outcome <- err.Error()
			return
		}
		outcome <- string(reply.Value)
	}()
	headers := poll(t, member, 1)[0].Headers
	address := headers[slices.IndexFunc(headers, func(h kgo.RecordHeader) bool { return h.Key == names.ReplyToHeader })].Value
	body := fmt.Sprintf(`{"replyTo": %q, "text": {"value": "4500"}}`, address)
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	res, err := web.Post("http://"+b.Addr()+"/arus.v1.BrokerService/Reply", "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	equal(t, "the status of the reply", res.StatusCode, http.StatusOK)
	equal(t, "the reply", <-outcome, "4500")
}
