package kafka_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/arusmq/arus/server"
)

func startWithAccessRules(t *testing.T) watchedBroker {
	t.Helper()
	return startWatched(t, server.Config{AuthFile: saveAccessRules(t, accessRules)})
}

// sendBareToken authenticates as clients did before SaslAuthenticate.
func (w *wire) sendBareToken(mechanism, message string) {
	w.t.Helper()
	expectCode(w.t, "the handshake", call[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Mechanism: mechanism}).ErrorCode, nil)
	must(w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)))(w.t)
}

func TestEachSASLMechanismTakesOnlyATokenWithAGrant(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	for mechanism, messageOf := range map[string]func(token string) string{
		"PLAIN":       func(token string) string { return "\x00anyone\x00" + token },
		"OAUTHBEARER": func(token string) string { return "n,,\x01auth=Bearer " + token + "\x01\x01" },
	} {
		for _, token := range []string{rootSecret, annsJWT(t, time.Hour, "t")} {
			w := b.dial()
			expectCode(t, mechanism, w.exchangeSASL(mechanism, messageOf(token)).ErrorCode, nil)
			w.expectServed(mechanism)

			w = b.dial()
			w.sendBareToken(mechanism, messageOf(token))
			equal(t, "the answer to a bare token", must(io.ReadAll(io.LimitReader(w, 4)))(t), make([]byte, 4))
			w.expectServed(mechanism + " after a handshake of version 0")
		}
		for name, message := range map[string]string{
			"an unknown token":      messageOf("a-wrong-secret-that-is-long-enough"),
			"no token":              messageOf(""),
			"an expired token":      messageOf(annsJWT(t, -time.Minute, "t")),
			"a token with no grant": messageOf(annsJWT(t, time.Hour)),
			"a malformed message":   rootSecret,
		} {
			w := b.dial()
			expectCode(t, name, w.exchangeSASL(mechanism, message).ErrorCode, kerr.SaslAuthenticationFailed)
			w.expectHangUp(name)

			w = b.dial()
			w.sendBareToken(mechanism, message)
			w.expectHangUp(name + " after a handshake of version 0")
		}
	}
}

func TestAnUnfinishedSASLExchangeGrantsNothing(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	w := b.dial()
	res := call[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	expectCode(t, "another mechanism", res.ErrorCode, kerr.UnsupportedSaslMechanism)
	equal(t, "those to use", res.SupportedMechanisms, []string{"PLAIN", "OAUTHBEARER"})
	w.expectHangUp("after it")

	w = b.dial()
	early := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00root\x00" + rootSecret)}
	expectCode(t, "a token with no handshake", call[*kmsg.SASLAuthenticateResponse](w, early).ErrorCode, kerr.IllegalSaslState)
	call[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	w.expectRefused("a handshake with no token", fetchRequest("t", 0))
}

func TestAStockClientAuthenticatesWithEachMechanism(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	for i, mechanism := range []sasl.Mechanism{
		plain.Auth{User: "anyone", Pass: rootSecret}.AsMechanism(), oauth.Auth{Token: annsJWT(t, time.Hour, "t")}.AsMechanism(),
	} {
		client := kafkaClient(t, b.Broker, kgo.SASL(mechanism), kgo.ConsumeTopics("t"))
		must(0, client.ProduceSync(patient(t), &kgo.Record{Topic: "t"}).FirstErr())(t)
		poll(t, client, i+1)
	}
}

func TestACertificateIsAPrincipalWhileItsAuthorityIsTrusted(t *testing.T) {
	t.Parallel()
	ca := newCertificateAuthority(t)
	b := startWithTLS(t, ca, saveAccessRules(t, accessRules))
	root := b.dialTLS(ca.client("root"))
	root.expectServed("a certificate with a grant")
	b.dialTLS(ca.client("ann")).expectRefused("one with none", fetchRequest("t", 0))

	both := b.dialTLS(ca.client("root"))
	expectCode(t, "a token too", both.authenticate(annsJWT(t, time.Hour, "others")).ErrorCode, nil)
	expectCode(t, "the token decides", both.fetchFrom(0).ErrorCode, kerr.TopicAuthorizationFailed)

	finish := root.beginLongPoll(1)
	replaceFile(t, b.Config.TLSClientCAFile, pemOf("CERTIFICATE", newCertificateAuthority(t).Leaf.Raw))
	finish()
	root.expectRefused("once its authority is removed", fetchRequest("t", 0))
}

func TestNoRequestOutlastsItsToken(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	b.dialAs(rootSecret).expectServed("stored")
	polling, idle, renewing, late, lateProducer := b.dial(), b.dial(), b.dial(), b.dial(), b.dial()
	const lifetime = 5 * time.Second
	token := annsJWT(t, lifetime, "t")
	for _, w := range []*wire{polling, idle, renewing, late, lateProducer} {
		res := w.authenticate(token)
		if res.ErrorCode != 0 || res.SessionLifetimeMillis <= 0 || res.SessionLifetimeMillis > lifetime.Milliseconds() {
			t.Fatalf("got %+v, want a session that ends with the token", res)
		}
	}
	// These requests lack their last bytes until the token has expired.
	const withheld = 8
	lateProducer.sent++
	produce := produceRequest("t", 0, batchOf(unnumbered, "too late"))
	unfinished := map[*wire][]byte{late: frameOf(fetchRequest("t", 0), 0), lateProducer: frameOf(produce, lateProducer.sent)}
	for w, frame := range unfinished {
		must(w.Write(frame[:len(frame)-withheld]))(t)
	}

	equal(t, "what the long poll got", valuesIn(t, polling.beginLongPoll(1)()), []string(nil))
	polling.expectRefused("after the poll", fetchRequest("t", 0))
	idle.expectRefused("on an idle connection", fetchRequest("t", 0))
	for w, frame := range unfinished {
		must(w.Write(frame[len(frame)-withheld:]))(t)
	}
	late.expectHangUp("a fetch that arrived late")
	res := must(lateProducer.receive(produce))(t).(*kmsg.ProduceResponse)
	expectCode(t, "a batch that arrived late", res.Topics[0].Partitions[0].ErrorCode, kerr.NotLeaderForPartition)

	expectCode(t, "a fresh token", renewing.authenticate(annsJWT(t, time.Hour, "t")).ErrorCode, nil)
	equal(t, "the log", valuesIn(t, renewing.fetchFrom(0)), []string{"stored"})
}

func TestAStockClientRenewsItsToken(t *testing.T) {
	t.Parallel()
	b, tokens := startWithAccessRules(t), make(chan struct{}, 100)
	client := kafkaClient(t, b.Broker, kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		select {
		case tokens <- struct{}{}:
		default:
		}
		return oauth.Auth{Token: annsJWT(t, 4*time.Second, "t")}, nil
	})))
	produce := func() { must(0, client.ProduceSync(patient(t), &kgo.Record{Topic: "t"}).FirstErr())(t) }
	produce()
	atFirst := len(tokens)
	eventually(t, "it had asked for another token", func() bool {
		produce()
		time.Sleep(100 * time.Millisecond) // This spares the processor.
		return len(tokens) > atFirst
	})
}

func TestAuthenticatingAgainReplacesTheGrants(t *testing.T) {
	t.Parallel()
	w := startWithAccessRules(t).dialAs(rootSecret)
	w.expectServed("as root")
	expectCode(t, "as another", w.authenticate(annsJWT(t, time.Hour, "others")).ErrorCode, nil)
	expectCode(t, "its batch", w.produce("t", 0, batchOf(unnumbered, "x")).ErrorCode, kerr.TopicAuthorizationFailed)
	expectCode(t, "with a bad token", w.authenticate("wrong-secret").ErrorCode, kerr.SaslAuthenticationFailed)
	w.expectHangUp("after it")
}

func TestNewRulesApplyToOpenConnections(t *testing.T) {
	t.Parallel()
	b := startWithAccessRules(t)
	kept, narrowed, removed := b.dialAs(rootSecret), b.dialAs(annsJWT(t, time.Hour, "t", "others")), b.dialAs(annsJWT(t, time.Hour, "t"))
	for _, w := range []*wire{kept, narrowed, removed} {
		w.expectServed("before")
	}
	polls := []func() kmsg.FetchResponseTopicPartition{kept.beginLongPoll(3), narrowed.beginLongPoll(3), removed.beginLongPoll(3)}
	replaceFile(t, b.Config.AuthFile, strings.Replace(accessRules, "has: t}", "has: nothing}", 1))
	for _, finish := range polls {
		expectCode(t, "a poll that was under way", finish().ErrorCode, nil)
	}
	kept.expectServed("with its grant kept")
	expectCode(t, "a fetch with another grant left", narrowed.fetchFrom(0).ErrorCode, kerr.TopicAuthorizationFailed)
	expectCode(t, "a batch", narrowed.produce("t", 0, batchOf(unnumbered, "x")).ErrorCode, kerr.TopicAuthorizationFailed)
	removed.expectRefused("with none left", fetchRequest("t", 0))
}

func TestAForcedFilterHoldsInEveryCodec(t *testing.T) {
	t.Parallel()
	for name, codec := range codecs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startWithAccessRules(t)
			producer := kafkaClient(t, b.Broker, kgo.SASL(plain.Auth{User: "root", Pass: rootSecret}.AsMechanism()),
				kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
			for _, keys := range [][]string{{"bob", "ann", "bob"}, {"bob", "bob"}} { // Each list is a batch.
				for _, key := range keys {
					producer.Produce(patient(t), &kgo.Record{Topic: "t", Key: []byte(key), Value: bytes.Repeat([]byte(key), 300)}, nil)
				}
				must(0, producer.Flush(patient(t)))(t)
			}
			expectFiltered := func(what string) {
				t.Helper()
				got := b.dialAs(annsJWT(t, time.Hour, "own key")).fetchFrom(0)
				fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &got, kgo.DefaultDecompressor(), nil)
				equal(t, what+": the records", len(fetched.Records), 1)
				equal(t, what+": the record", []any{string(fetched.Records[0].Key), fetched.Records[0].Offset}, []any{"ann", int64(1)})
				equal(t, what+": where the reader goes on", next, int64(5))
			}
			expectFiltered("as produced")
			b.Stop() // This empties the cache of compressed batches.
			b.Start()
			expectFiltered("with nothing cached")
			equal(t, "another reader's records", len(valuesIn(t, b.dialAs(rootSecret).fetchFrom(0))), 5)
			expectFiltered("after another reader")
		})
	}
}
