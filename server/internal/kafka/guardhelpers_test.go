package kafka_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	rootSecret = "the-root-token-of-the-tests"
	jwtSecret  = "the-secret-that-signs-the-jwts-of-the-tests"
)

// accessRules give the root token everything, and a JWT what its "has" claim says.
const accessRules = `
tokens: [{name: root, file: root.token}]
issuers: [{issuer: tests, audience: arus, secret-file: signing.secret}]
grants:
  - {to: ["token:root", "cert:root"], allow: [admin, produce, consume], topics: ["*"], groups: ["*"], producers: ["*"], cluster: true}
  - {to: ["jwt:*"], claims: {has: t}, allow: [produce, consume], topics: [t]}
  - {to: ["jwt:*"], claims: {has: own key}, allow: [consume], topics: [t], key: "{sub}"}
  - {to: ["jwt:*"], claims: {has: others}, allow: [admin, produce, consume], topics: ["other*"], groups: ["other*"], producers: ["other*"]}
`

// replaceFile replaces a file atomically, and returns its path.
func replaceFile(t testing.TB, path, text string) string {
	t.Helper()
	must(0, os.WriteFile(path+".new", []byte(text), 0o600))(t)
	must(0, os.Rename(path+".new", path))(t)
	return path
}

// saveAccessRules returns the path of a new file of rules, with their secrets beside it.
func saveAccessRules(t testing.TB, rules string) string {
	t.Helper()
	dir := t.TempDir()
	replaceFile(t, filepath.Join(dir, "root.token"), rootSecret)
	replaceFile(t, filepath.Join(dir, "signing.secret"), jwtSecret)
	return replaceFile(t, filepath.Join(dir, "access.yaml"), rules)
}

// annsJWT returns a JWT whose subject is "ann".
func annsJWT(t testing.TB, lifetime time.Duration, has ...string) string {
	t.Helper()
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(jwtSecret)}, nil))(t)
	claims := map[string]any{"iss": "tests", "aud": "arus", "sub": "ann", "exp": time.Now().Add(lifetime).Unix(), "has": has}
	return must(jwt.Signed(signer).Claims(claims).Serialize())(t)
}

// A brokerLog is what a broker has logged.
type brokerLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *brokerLog) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *brokerLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// take returns the log, and empties it.
func (l *brokerLog) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.text.Reset()
	return l.text.String()
}

func (l *brokerLog) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Contains(l.text.Bytes(), []byte(text))
}

// A watchedBroker is a lone broker with the topic "t", whose log is kept.
type watchedBroker struct {
	*testbroker.Broker
	t     *testing.T
	log   *brokerLog
	admin *arus.Admin // with the root token
}

// startWatched starts a broker without TLS. The test fails if the debug log comes to hold a secret or a panic.
func startWatched(t *testing.T, config server.Config) watchedBroker {
	t.Helper()
	b := startLogged(t, config)
	b.connectAdmin(arus.Config{})
	return b
}

func startLogged(t *testing.T, config server.Config) watchedBroker {
	t.Helper()
	log := new(brokerLog)
	config.Logger = log.logger()
	t.Cleanup(func() {
		text := log.take()
		for _, forbidden := range []string{rootSecret, jwtSecret, "eyJ", "wrong-secret", "panicked"} { // Each JWT begins with the third.
			if strings.Contains(text, forbidden) {
				t.Errorf("the log has %q", forbidden)
			}
		}
		if t.Failed() {
			t.Log(text)
		}
	})
	return watchedBroker{Broker: testbroker.Start(t, config), t: t, log: log}
}

func (b *watchedBroker) connectAdmin(config arus.Config) {
	b.t.Helper()
	config.Servers, config.Token = []string{b.Config.Listen}, arus.StaticToken(rootSecret)
	client := must(arus.NewClient(config))(b.t)
	b.t.Cleanup(func() { _ = client.Close() })
	b.admin = client.Admin()
	must(b.admin.CreateTopic(patient(b.t), "t", &arusv1.TopicConfig{Partitions: new(int32(1))}))(b.t)
}

func (b watchedBroker) dial() *wire { return dial(b.t, b.Broker) }

// dialAs returns a connection that has authenticated with a token.
func (b watchedBroker) dialAs(token string) *wire {
	b.t.Helper()
	w := b.dial()
	expectCode(b.t, "the authentication", w.authenticate(token).ErrorCode, nil)
	return w
}

func (b watchedBroker) awaitLogged(text string) {
	b.t.Helper()
	eventually(b.t, "the log had "+text, func() bool { return b.log.has(text) })
}

// metric returns the value of the series that matches a pattern, or 0. It leaves no connection open.
func (b watchedBroker) metric(pattern string) float64 {
	b.t.Helper()
	req := must(http.NewRequestWithContext(patient(b.t), http.MethodGet, "http://"+b.Config.Listen+"/metrics", nil))(b.t)
	req.Header.Set("Authorization", "Bearer "+rootSecret)
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	must(0, err)(b.t)
	defer res.Body.Close()
	match := regexp.MustCompile(`(?m)^` + pattern + `\S* (\S+)$`).FindSubmatch(must(io.ReadAll(res.Body))(b.t))
	if match == nil {
		return 0
	}
	return must(strconv.ParseFloat(string(match[1]), 64))(b.t)
}

// authenticate gives a token with SASL PLAIN.
func (w *wire) authenticate(token string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	return w.exchangeSASL("PLAIN", "\x00anyone\x00"+token)
}

func (w *wire) exchangeSASL(mechanism, message string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	expectCode(w.t, "the handshake", call[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).ErrorCode, nil)
	return call[*kmsg.SASLAuthenticateResponse](w, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(message)})
}

// offer is send for a request that the broker may close the connection in the middle of.
func (w *wire) offer(req kmsg.Request) {
	w.sent++
	_, _ = w.Write(frameOf(req, w.sent))
}

func frameOf(req kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, correlationID)
}

// expectHangUp fails unless the broker closes the connection with no further response.
func (w *wire) expectHangUp(what string) {
	w.t.Helper()
	if n, err := w.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("%s: got %d bytes and %v, want the connection closed", what, n, err)
	}
}

// expectRefused fails unless a request closes the connection.
func (w *wire) expectRefused(what string, req kmsg.Request) {
	w.t.Helper()
	w.offer(req)
	w.expectHangUp(what)
}

// fetchFrom returns partition 0 of the topic "t", from an offset.
func (w *wire) fetchFrom(offset int64) kmsg.FetchResponseTopicPartition {
	w.t.Helper()
	return call[*kmsg.FetchResponse](w, fetchRequest("t", offset)).Topics[0].Partitions[0]
}

// expectServed fails unless the connection can store a record in the topic "t" and read it back.
func (w *wire) expectServed(what string) {
	w.t.Helper()
	stored := w.produce("t", 0, batchOf(unnumbered, what))
	expectCode(w.t, what, stored.ErrorCode, nil)
	equal(w.t, "the first record", valuesIn(w.t, w.fetchFrom(stored.BaseOffset))[:1], []string{what})
}

// beginLongPoll sends a fetch of the topic "t" that waits for as long as the broker lets it.
func (w *wire) beginLongPoll(offset int64) (finish func() kmsg.FetchResponseTopicPartition) {
	w.t.Helper()
	req, began := fetchRequest("t", offset), time.Now()
	req.MaxWaitMillis = int32(time.Minute.Milliseconds())
	// The broker reads past a Produce without waiting for it. So once this empty one is answered, it has the poll too.
	ahead := produceRequest("t", 0, nil)
	w.sent += 2
	must(w.Write(append(frameOf(ahead, w.sent-1), frameOf(req, w.sent)...)))(w.t)
	must(w.receive(ahead))(w.t)
	return func() kmsg.FetchResponseTopicPartition {
		w.t.Helper()
		res := must(w.receive(req))(w.t).(*kmsg.FetchResponse)
		if time.Since(began) >= time.Minute {
			w.t.Fatal("the poll ran out")
		}
		return res.Topics[0].Partitions[0]
	}
}
