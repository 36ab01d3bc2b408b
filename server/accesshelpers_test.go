package server_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/wire"
)

const (
	rootToken     = "the-root-token-of-the-tests"
	signingSecret = "the-secret-that-signs-the-jwts-of-the-tests"
)

// allPowers are the grants that a JWT can ask for by its "has" claim, one action on one prefix each.
var allPowers = slices.Concat(
	anyOn("topics mine"), anyOn("topics other"), anyOn("groups mine"), anyOn("groups other"),
	[]string{"produce producers mine", "admin producers mine", "produce producers other", "admin cluster", "monitor cluster"})

func anyOn(target string) []string {
	return []string{"produce " + target, "consume " + target, "admin " + target, "monitor " + target}
}

// testRules give the root token everything and a JWT its powers. "own key" and "own route" are a browser's.
func testRules() string {
	rules := `
tokens: [{name: root, file: root.token}]
issuers: [{issuer: tests, audience: arus, secret-file: signing.secret}]
grants:
  - {to: ["token:root", "cert:root"], allow: [admin, produce, consume], topics: ["*"], groups: ["*"], producers: ["*"], cluster: true}
  - {to: ["jwt:*"], claims: {has: own key}, allow: [consume], topics: ["mine*"], key: "{sub}"}
  - {to: ["jwt:*"], claims: {has: own route}, allow: [consume], topics: ["mine*"], route: "to.{sub}.#"}
`
	for _, power := range allPowers {
		words, target := strings.Fields(power), "cluster: true"
		if len(words) == 3 {
			target = fmt.Sprintf(`%s: ["%s*"]`, words[1], words[2])
		}
		rules += fmt.Sprintf("  - {to: [\"jwt:*\"], claims: {has: %s}, allow: [%s], %s}\n", power, words[0], target)
	}
	return rules
}

// saveFile replaces a file atomically, and returns its path.
func saveFile(t *testing.T, path, text string) string {
	t.Helper()
	must(0, os.WriteFile(path+".new", []byte(text), 0o600))(t)
	must(0, os.Rename(path+".new", path))(t)
	return path
}

func saveRules(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	saveFile(t, filepath.Join(dir, "root.token"), rootToken)
	saveFile(t, filepath.Join(dir, "signing.secret"), signingSecret)
	return saveFile(t, filepath.Join(dir, "access.yaml"), testRules())
}

func jwtUntil(t *testing.T, expiry time.Time, subject string, powers ...string) string {
	t.Helper()
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(signingSecret)}, nil))(t)
	claims := map[string]any{"iss": "tests", "aud": "arus", "sub": subject, "exp": expiry.Unix(), "has": powers}
	return must(jwt.Signed(signer).Claims(claims).Serialize())(t)
}

func jwtFor(t *testing.T, subject string, powers ...string) string {
	t.Helper()
	return jwtUntil(t, time.Now().Add(time.Hour), subject, powers...)
}

// A keptLog is what a broker has logged.
type keptLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *keptLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *keptLog) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

// A visitor is one client of a broker, with its own credentials and connections.
type visitor struct {
	*broker
	log       *keptLog
	token     string
	transport *http.Transport
	calls     *connect.Client
}

// startGuarded returns a visitor with the root token. The test fails if the debug log comes to hold a secret.
func startGuarded(t *testing.T, config Config) visitor {
	t.Helper()
	log := new(keptLog)
	config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	server := testbroker.Start(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(func() {
		cancel()
		server.Crash()
		for _, secret := range []string{rootToken, signingSecret, "eyJ", "PRIVATE KEY", config.PeerSecret} { // Each JWT begins with the third.
			if secret != "" && log.count(secret) > 0 {
				t.Errorf("the log has %q", secret)
			}
		}
	})
	return visitor{broker: &broker{t: t, ctx: ctx, server: server}, log: log, token: rootToken}.over(cleartextHTTP2())
}

func startGuardedCluster(t *testing.T, n uint64, config Config) (visitors []visitor) {
	t.Helper()
	config.Peers = testbroker.ReservePeers(t, int(n))
	for config.NodeID = 1; config.NodeID <= n; config.NodeID++ {
		visitors = append(visitors, startGuarded(t, config))
	}
	for _, v := range visitors {
		v.awaitReady()
	}
	return visitors
}

func cleartextHTTP2() *http.Transport {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return transport
}

func (v visitor) over(transport *http.Transport, options ...connecthttp.Option) visitor {
	v.t.Cleanup(transport.CloseIdleConnections)
	b := *v.broker
	v.broker, v.transport = &b, transport
	v.calls = connect.NewClient(connecthttp.NewTransport(v, v.url(""), append(options, connecthttp.WithReadMaxBytes(wire.MaxMessageBytes))...))
	b.BrokerServiceClient, b.AdminServiceClient = arusv1connect.NewBrokerServiceClient(v.calls), arusv1connect.NewAdminServiceClient(v.calls)
	return v
}

// overHTTP1 uses HTTP/1.1, the only transport on which the broker uses sendfile.
func (v visitor) overHTTP1() visitor { return v.over(new(http.Transport)) }

func (v visitor) overTLS(config *tls.Config) visitor {
	return v.over(&http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true})
}

func (v visitor) as(token string) visitor {
	v.token = token
	return v.over(v.transport)
}

func (v visitor) holding(powers ...string) visitor { return v.as(jwtFor(v.t, "ann", powers...)) }

// in returns the visitor for a subtest, whose end also ends its streams.
func (v visitor) in(t *testing.T) visitor {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	v.broker = &broker{t: t, ctx: ctx, server: v.server}
	return v.over(v.transport)
}

func (v visitor) url(path string) string {
	if v.transport.TLSClientConfig != nil && v.transport.TLSClientConfig.RootCAs != nil {
		return "https://" + v.server.Addr() + path
	}
	return "http://" + v.server.Addr() + path
}

// Do sends a request with the visitor's token.
func (v visitor) Do(req *http.Request) (*http.Response, error) {
	if v.token != "" {
		req.Header.Set("Authorization", "Bearer "+v.token)
	}
	return v.transport.RoundTrip(req)
}

// An httpAnswer is a response that has been read.
type httpAnswer struct {
	status int
	header http.Header
	body   string
	err    error
}

// ask sends a plain request. headers are names and values in turn.
func (v visitor) ask(method, path string, body io.Reader, headers ...string) httpAnswer {
	req, err := http.NewRequestWithContext(v.ctx, method, v.url(path), body)
	if err != nil {
		return httpAnswer{err: err}
	}
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	res, err := v.Do(req)
	if err != nil {
		return httpAnswer{err: err}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	return httpAnswer{res.StatusCode, res.Header, string(text), err}
}

func (v visitor) statusOf(path string) int {
	v.t.Helper()
	answer := v.ask(http.MethodGet, path, nil)
	return must(answer.status, answer.err)(v.t)
}

func (v visitor) whoAmI() (string, error) {
	res, err := v.Metadata(v.ctx, new(arusv1.MetadataRequest))
	return res.GetPrincipal(), err
}

func (v visitor) subscribe(open *arusv1.Open) arusv1connect.BrokerServiceSubscribeClientStream {
	v.t.Helper()
	stream := must(v.Subscribe(v.ctx, &arusv1.SubscribeRequest{Open: open}))(v.t)
	v.t.Cleanup(func() { _ = stream.Close() })
	return stream
}

// lastError reads a stream to its end, and returns the error there.
func lastError[T any](receive func() (T, error)) error {
	for {
		if _, err := receive(); err != nil {
			return err
		}
	}
}

func joining(join *arusv1.Join) *arusv1.Open {
	return &arusv1.Open{Role: &arusv1.Open_Join{Join: join}}
}

// withDeadLetters makes a queue on a new topic, and has it give up on some jobs.
func (v visitor) withDeadLetters(group, topic string, names ...string) {
	v.t.Helper()
	v.topic(topic, 1)
	v.bound(group, queueMode, whole(topic))
	v.enqueue(topic, 0, names...)
	s := v.joined(member(group, "setup"))
	for _, j := range s.expect(names...) {
		s.must(discard(j))
	}
	s.must(leave())
	v.awaitDeadLetters(group, int64(len(names)))
}
