package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	"github.com/arusmq/arus/server"
)

// A logCounter counts the lines of a log that say something.
type logCounter struct{ collector[string] }

func (b *logCounter) Write(line []byte) (int, error) {
	b.add(string(line))
	return len(line), nil
}

func (b *logCounter) count(words string) int { return strings.Count(strings.Join(b.all(), ""), words) }

func loggedClient(t *testing.T, addr string, token arus.TokenSource) (*arus.Client, *logCounter) {
	log := new(logCounter)
	client, err := arus.NewClient(arus.Config{Servers: []string{addr}, Token: token, Logger: slog.New(slog.NewTextHandler(log, nil))})
	check(t, err)
	t.Cleanup(func() { check(t, client.Close()) })
	return client, log
}

// runThrough keeps a producer, both kinds of member and a reader busy until the streams
// of each have ended so many times, and checks that none of them could tell.
func runThrough(t *testing.T, g *guard, token arus.TokenSource, ends int, meanwhile func()) {
	createTopic(t, g.ops, "t", 1)
	client, log := loggedClient(t, g.Addr(), token)
	seen, members := map[string]*collector[int]{}, []*arus.Consumer{}
	for group, mode := range map[string]arus.Mode{"stream": arus.Stream, "queue": arus.Queue} {
		numbers := new(collector[int])
		seen[group] = numbers
		members = append(members, newConsumer(t, client, arus.ConsumerConfig{Group: group, Topics: []string{"t"}, Mode: mode},
			func(ctx context.Context, r *arus.Record) error {
				time.Sleep(time.Millisecond) // So that a stream is likely to end with a record in hand.
				if r.Attempt != 1 || ctx.Err() != nil {
					t.Errorf("the %s member has attempt %d of record %d, and its context says %v", group, r.Attempt, numberOf(r), ctx.Err())
				}
				numbers.add(numberOf(r))
				return nil
			}))
	}
	reader := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
	producer, sent := newProducer(t, client, arus.ProducerConfig{Topic: "t"}), 0
	eventually(t, "every stream has ended often enough", func() bool {
		r := numbered(sent)
		r.Key = []byte("one key")
		check(t, producer.Send(t.Context(), r, nil))
		if sent++; sent == 10 {
			check(t, producer.Flush(bounded(t)))
			meanwhile()
		}
		wantEqual(t, next(t, reader, 1), sent-1)
		return min(log.count("group=stream"), log.count("group=queue"), log.count("the reader is reconnecting")) >= ends
	})
	check(t, producer.Close(bounded(t)))
	for _, numbers := range seen {
		numbers.await(t, sent)
	}
	for _, member := range members {
		check(t, member.Close(bounded(t)))
	}
	wantEqual(t, numbersOf(readAll(t, g.ops, "t")), span(0, sent)...)
	for group, numbers := range seen {
		wantEqual(t, numbers.all(), span(0, sent)...)
		status, err := g.ops.Admin().DescribeGroup(bounded(t), group)
		check(t, err)
		wantEqual(t, []int64{status.GetSummary().GetLag(), status.GetSummary().GetDeadLetters()}, 0, 0)
	}
	if log.count("level=WARN")+log.count("level=ERROR")+log.count("eyJ") > 0 {
		t.Errorf("the log has a warning or a token: %s", log.all())
	}
}

func TestTokensExpireUnderRunningClients(t *testing.T) {
	t.Parallel()
	runThrough(t, startGuard(t, "t"), shortLivedToken, 3, func() {})
}

func TestAFixedTokenOutlivesAChangeOfRules(t *testing.T) {
	t.Parallel()
	g := startGuard(t, "t")
	runThrough(t, g, arus.StaticToken(sign("app", time.Hour)), 1, func() { writeRules(t, g.dir, "t, u") })
}

func TestTokensThatAreOfNoUse(t *testing.T) {
	t.Parallel()
	g, errVault := startGuard(t, "t"), errors.New("the vault is sealed")
	for _, c := range []struct {
		token  arus.TokenSource
		reason arus.Reason
		words  string
	}{
		{nil, arus.ErrUnauthenticated, "no token"},
		{arus.StaticToken(sign("app", -time.Hour)), arus.ErrTokenExpired, "has expired"},
		{arus.StaticToken(sign("stranger", time.Hour)), arus.ErrForbidden, "jwt:stranger"},
		{arus.StaticToken("open-sesame"), arus.ErrUnauthenticated, "not one that this broker knows"},
		{arus.StaticToken("open\nsesame"), arus.ErrUnauthenticated, "one line"},
		{arus.StaticToken("open\u200bsesame"), arus.ErrUnauthenticated, "invisible"},
		{arus.StaticToken("\ufeff" + sign("stranger", time.Hour) + "\r\n"), arus.ErrForbidden, "jwt:stranger"},
		{arus.StaticToken(""), arus.ErrUnauthenticated, "is empty"},
		{arus.TokenFile("open-sesame"), arus.ErrUnauthenticated, "no such file"},
		{func(context.Context) (string, error) { return "", errVault }, arus.ErrUnauthenticated, "sealed"},
		{func(context.Context) (string, error) { return "", io.EOF }, arus.ErrUnauthenticated, "EOF"},
	} {
		for name, err := range constructors(bounded(t), g.client(t, c.token), "t") {
			wantRefusal(t, err, c.reason, c.words)
			text := err.Error()
			if strings.Contains(text, "sesame") || strings.Contains(text, "has been so") || errors.Is(err, io.EOF) || errors.Is(err, errVault) != (c.words == "sealed") {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestATokenThatStaysExpiredEndsEverything(t *testing.T) {
	t.Parallel()
	g := startGuard(t, "t")
	createTopic(t, g.ops, "t", 1)
	path := save(t, filepath.Join(g.dir, "mine"), "\uFEFF"+appToken+"\r\n")
	type user struct {
		producer *arus.Producer
		consumer *arus.Consumer
		reader   *arus.Reader
	}
	var users []user
	for _, source := range []arus.TokenSource{arus.StaticToken(appToken), arus.TokenFile(path)} {
		client := g.client(t, source)
		users = append(users, user{
			newProducer(t, client, arus.ProducerConfig{Topic: "t"}),
			newConsumer(t, client, member(), collect(new(collector[int]))),
			newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}}),
		})
	}
	rules, err := os.ReadFile(filepath.Join(g.dir, "access.yaml"))
	check(t, err)
	save(t, filepath.Join(g.dir, "access.yaml"), strings.Replace(string(rules), "2999", "1999", 1))
	for i, u := range users {
		await(t, u.consumer.Done())
		_, readErr := u.reader.Next(bounded(t))
		_, sendErr := u.producer.SendSync(bounded(t), numbered(0))
		for _, err := range []error{u.consumer.Err(), readErr, sendErr} {
			wantRefusal(t, err, arus.ErrTokenExpired, "has expired")
			wantEqual(t, []bool{strings.Contains(err.Error(), "has been so for 5s")}, i == 1)
		}
	}
	save(t, path, sign("app", time.Hour))
	_, err = users[1].producer.SendSync(bounded(t), numbered(1))
	check(t, err)
	wantEqual(t, numbersOf(readAll(t, g.ops, "t")), 1)
}

func TestAChangeWaitsForAFreshToken(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	createTopic(t, startGuard(t, "t").client(t, func(context.Context) (string, error) {
		switch calls.Add(1) {
		case 1:
			return sign("ops", -time.Hour), nil
		case 2:
			return "", fmt.Errorf("the issuer is slow: %w", context.DeadlineExceeded)
		}
		return sign("ops", time.Hour), nil
	}), "t", 1)
}

func TestLosingOneTopicLeavesTheOther(t *testing.T) {
	t.Parallel()
	g, ctx := startGuard(t, "t, u"), bounded(t)
	client := g.client(t, arus.StaticToken(sign("app", time.Hour)))
	producer, stored := newProducer(t, client, arus.ProducerConfig{Topic: "t"}), 0
	wantRefusal(t, producer.Send(ctx, &arus.Record{Topic: "v"}, nil), arus.ErrForbidden, `topic "v"`)
	_, err := producer.SendSync(ctx, &arus.Record{Topic: "u"})
	check(t, err)
	consumer := newConsumer(t, client, arus.ConsumerConfig{Group: "g", Topics: []string{"u"}}, collect(new(collector[int])))

	writeRules(t, g.dir, "t")
	for ; err == nil; stored++ {
		check(t, producer.Send(ctx, numbered(stored), nil))
		_, err = producer.SendSync(ctx, &arus.Record{Topic: "u"})
	}
	wantRefusal(t, err, arus.ErrForbidden, `topic "u"`)
	check(t, producer.Send(ctx, numbered(stored), nil))
	check(t, producer.Close(ctx))
	wantEqual(t, numbersOf(readAll(t, g.ops, "t")), span(0, stored+1)...)
	wantEqual(t, []int{len(readAll(t, g.ops, "u"))}, stored) // The one that was refused is not among them.
	await(t, consumer.Done())
	wantRefusal(t, consumer.Err(), arus.ErrForbidden, `topic "u"`)
}

func TestAnOverloadedBrokerIsTriedAgain(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t, func(c *server.Config) { c.MaxStreams = 1 })
	client := configuredClient(t, arus.Config{Servers: []string{broker.Addr()}, ServersOnly: true})
	hasty := newProducer(t, client, arus.ProducerConfig{Topic: "t", DeliveryTimeout: 500 * time.Millisecond})
	patient := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	hog := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})

	check(t, patient.Send(bounded(t), numbered(1), nil))
	_, err := hasty.SendSync(bounded(t), numbered(0))
	if !errors.Is(err, arus.ErrOverloaded) || !errors.Is(err, arus.ErrDeliveryTimeout) {
		t.Fatalf("got %v", err)
	}
	check(t, hasty.Close(bounded(t))) // A last attempt that is under way could take the one stream, and keep it.
	check(t, hog.Close())
	check(t, patient.Close(bounded(t)))
	stored := numbersOf(readAll(t, client, "t"))
	if i := slices.Index(stored, 0); i >= 0 && errors.Is(err, arus.ErrOutcomeUnknown) { // Its time ran out with an attempt on the wire.
		stored = slices.Delete(stored, i, i+1)
	}
	wantEqual(t, stored, 1)
}
