package differential

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience bounds each wait of a script.
const patience = 30 * time.Second

// newestPass sends each request in its highest version.
const newestPass = 99

// A session is one run of a script on one broker.
type session struct {
	t        *testing.T
	target   target
	versions map[kmsg.Key]versionRange
	// pass is how far above its lowest version each request is sent, if it has that many versions.
	pass int16
	// prefix begins the names of the script's topics and groups.
	prefix string

	addr       string   // of new connections
	conn       net.Conn // nil until a request needs it
	normalizer normalizer
	answers    []answer
	markers    int // how many topics settle has made
}

// An answer is a response in the form that is compared.
type answer struct {
	key     kmsg.Key
	version int16
	step    string
	fields  any
}

func newSession(t *testing.T, on target, versions map[kmsg.Key]versionRange, pass int16, prefix string) *session {
	return &session{t: t, target: on, versions: versions, pass: pass, prefix: prefix, addr: on.addr, normalizer: newNormalizer(prefix)}
}

// newest returns a session that sends each request in its highest version.
func (s *session) newest() *session {
	other := newSession(s.t, s.target, s.versions, newestPass, s.prefix)
	s.t.Cleanup(other.close)
	return other
}

// name returns the full name of a topic or a group.
func (s *session) name(short string) string { return s.prefix + short }

func (s *session) version(key kmsg.Key) int16 {
	r := s.versions[key]
	return min(r.lowest+s.pass, r.highest)
}

// close ends the connection. The next request opens another.
func (s *session) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

func (s *session) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s, pass %d, after %d steps: %v", s.target.name, s.pass, len(s.answers), err)
	}
}

// encode returns a request's frame, in the version that the request has.
func encode(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential")).AppendRequest(nil, req, 1)
}

func (s *session) write(frame []byte) {
	s.t.Helper()
	if s.conn == nil {
		conn, err := net.Dial("tcp", s.addr)
		s.check(err)
		s.conn = conn
	}
	s.check(s.conn.SetDeadline(time.Now().Add(patience)))
	_, _ = s.conn.Write(frame) // If the broker has closed the connection, read says so.
}

// read fills in the next response. It returns false if the broker closes the connection instead.
func (s *session) read(res kmsg.Response) bool {
	s.t.Helper()
	var size uint32
	err := binary.Read(s.conn, binary.BigEndian, &size)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.check(fmt.Errorf("no answer to %s: %w", kmsg.NameForKey(res.Key()), err))
	}
	if err != nil {
		s.close()
		return false
	}
	frame := make([]byte, size)
	_, err = io.ReadFull(s.conn, frame)
	s.check(err)
	body := frame[4:] // after the correlation id
	if res.IsFlexible() && kmsg.Key(res.Key()) != kmsg.ApiVersions {
		body = body[1:] // after the header's tags
	}
	s.check(res.ReadFrom(body))
	return true
}

// exchange sends a request in this pass's version.
func (s *session) exchange(req kmsg.Request) (res kmsg.Response, answered bool) {
	s.t.Helper()
	req.SetVersion(s.version(kmsg.Key(req.Key())))
	s.write(encode(req))
	res = req.ResponseKind()
	return res, s.read(res)
}

// record keeps a response to be compared.
func (s *session) record(step string, res kmsg.Response, answered bool) {
	var fields any = "closed"
	if answered {
		fields = s.normalizer.response(res)
	}
	s.answers = append(s.answers, answer{kmsg.Key(res.Key()), res.GetVersion(), step, fields})
}

// ignore leaves the fields of these names out of the latest answer.
func (s *session) ignore(names ...string) {
	var remove func(value any)
	remove = func(value any) {
		all, _ := value.(fields)
		for name, inner := range all {
			if slices.Contains(names, name) {
				delete(all, name)
			}
			remove(inner)
		}
	}
	remove(s.answers[len(s.answers)-1].fields)
}

// ask sends a request whose answer is compared. The response is empty if the broker closes the connection.
func (s *session) ask(step string, req kmsg.Request) kmsg.Response {
	s.t.Helper()
	res, answered := s.exchange(req)
	s.record(step, res, answered)
	return res
}

// askRaw is ask for a frame that the script has encoded, and whose answer has the form of res.
func (s *session) askRaw(step string, frame []byte, res kmsg.Response) {
	s.t.Helper()
	s.write(frame)
	s.record(step, res, s.read(res))
}

// begin sends a request that will wait, on a connection of its own. The function that it returns waits for the answer,
// which is compared.
func (s *session) begin(step string, req kmsg.Request) (finish func() kmsg.Response) {
	s.t.Helper()
	other := newSession(s.t, s.target, s.versions, s.pass, s.prefix)
	req.SetVersion(s.version(kmsg.Key(req.Key())))
	other.write(encode(req))
	return func() kmsg.Response {
		s.t.Helper()
		defer other.close()
		res := req.ResponseKind()
		s.record(step, res, other.read(res))
		return res
	}
}

// prepare sends a request whose answer is not compared.
func prepare[Res kmsg.Response](s *session, req kmsg.Request) Res {
	s.t.Helper()
	res, answered := s.exchange(req)
	if !answered {
		s.check(fmt.Errorf("%s closed the connection", kmsg.NameForKey(req.Key())))
	}
	return res.(Res)
}

// await repeats a request until its response is as wanted, and returns that response, which is not compared.
func await[Res kmsg.Response](s *session, req kmsg.Request, wanted func(Res) bool) Res {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		res := prepare[Res](s, req)
		if wanted(res) {
			return res
		}
		if time.Now().After(deadline) {
			s.check(fmt.Errorf("gave up waiting, at the %s response %v", kmsg.NameForKey(req.Key()), s.normalizer.response(res)))
		}
	}
}

// topic creates a topic, and returns its full name once every partition answers. Configs are names and values by turns.
func (s *session) topic(short string, partitions int32, configs ...string) string {
	s.t.Helper()
	name := s.name(short)
	created := prepare[*kmsg.CreateTopicsResponse](s, createRequest(newTopic(name, partitions, 1, configs...)))
	if code := created.Topics[0].ErrorCode; code != 0 {
		s.check(fmt.Errorf("creating %s gives %s", name, errorName(code)))
	}
	for partition := range partitions {
		await(s, listOffsetsRequest(name, partition, latest), func(res *kmsg.ListOffsetsResponse) bool {
			return res.Topics[0].Partitions[0].ErrorCode == 0
		})
	}
	return name
}

// settle waits until the broker acts on the changes to topics and configs that it has confirmed. Kafka applies them later,
// in order, so this creates one more topic and waits for that.
func (s *session) settle() {
	s.t.Helper()
	s.markers++
	s.topic(fmt.Sprint("marker", s.markers), 1)
}

// awaitCoordinator waits until the broker serves groups. Kafka starts to once it is first asked for a coordinator.
func (s *session) awaitCoordinator() {
	s.t.Helper()
	group := s.name("unused")
	await(s, findCoordinatorRequest(groupCoordinator, group), coordinatorFound)
	await(s, &kmsg.HeartbeatRequest{Group: group, MemberID: "nobody"}, func(res *kmsg.HeartbeatResponse) bool {
		return !slices.Contains([]string{"COORDINATOR_LOAD_IN_PROGRESS", "NOT_COORDINATOR"}, errorName(res.ErrorCode))
	})
}
