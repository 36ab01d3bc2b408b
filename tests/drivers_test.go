package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// This file speaks to the conformance drivers, as drivers/README.md describes.

// A payload is a record's own fields.
type payload struct {
	Key            []byte          `json:"key"`
	Value          []byte          `json:"value"`
	Headers        []payloadHeader `json:"headers"`
	Route          string          `json:"route"`
	ProducerTimeMs *int64          `json:"producer_time_ms"`
}

type payloadHeader struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

// String keeps absent or null values apart from empty ones.
func (p payload) String() string {
	text := fmt.Sprintf("key=%q/%t value=%q/%t route=%q", p.Key, p.Key != nil, p.Value, p.Value != nil, p.Route)
	for _, h := range p.Headers {
		text += fmt.Sprintf(" %q=%q/%t", h.Name, h.Value, h.Value != nil)
	}
	if p.ProducerTimeMs != nil {
		text += fmt.Sprint(" time=", *p.ProducerTimeMs)
	}
	return text
}

// An event is a line from a driver. A send's results have the same fields.
type event struct {
	ID                                   int
	Event, Origin, Error, Message, Topic string
	Partition, Attempt                   int
	Offset                               int64
	Unknown                              bool // the outcome of a request that failed
	Record                               payload
	Results                              []event
}

// A driver is a running one.
type driver struct {
	*process
	language, origin string
	stdin            io.Writer

	mu     sync.Mutex
	lastID int
	events map[eventKey][]event
}

type eventKey struct {
	actor int
	kind  string
}

func startDriver(t testing.TB, language string) *driver {
	t.Helper()
	switch language {
	case "go":
		return startDriverAt(t, language, testbroker.Build(t, "driver-go", "tests/drivers/go"))
	case "java":
		testtool.Need(t, testtool.Java)
	case "web":
		testtool.Need(t, testtool.Browser)
	}
	return startDriverAt(t, language, filepath.Join("..", "bin", "driver-"+language))
}

func startDriverAt(t testing.TB, language, program string) *driver {
	t.Helper()
	cmd := exec.Command(program)
	cmd.Env = testbroker.Environment(t, anyPort)
	commands, stdin := pipe(t)
	stdout, events := pipe(t)
	cmd.Stdin, cmd.Stdout = commands, events
	d := &driver{process: start(t, cmd), language: language, stdin: stdin, events: map[eventKey][]event{}}
	t.Cleanup(func() { // A browser is closed only if its driver ends in good order.
		stdin.Close()
		d.Wait()
	})
	go func() {
		for lines := json.NewDecoder(stdout); ; {
			var e event
			if lines.Decode(&e) != nil {
				return
			}
			key := eventKey{e.ID, e.Event}
			d.mu.Lock()
			d.events[key] = append(d.events[key], e)
			d.mu.Unlock()
		}
	}()
	d.origin = (&actor{t: t, driver: d, name: language}).await("ready", 1)[0].Origin
	return d
}

type fields = map[string]any

// An actor is a producer or a consumer in a driver.
type actor struct {
	t      testing.TB
	driver *driver
	name   string
	id     int
	sends  int
}

func (d *driver) open(t testing.TB, name, op string, command fields) *actor {
	t.Helper()
	d.mu.Lock()
	d.lastID++
	a := &actor{t: t, driver: d, name: name, id: d.lastID}
	d.mu.Unlock()
	a.tell(op, command)
	return a
}

func (a *actor) tell(op string, command fields) {
	a.t.Helper()
	command["op"], command["id"] = op, a.id
	check(a.t, json.NewEncoder(a.driver.stdin).Encode(command))
}

// seen returns the actor's events of one kind. It makes no copy, because waits call it often: do not change the result.
func (a *actor) seen(kind string) []event {
	a.driver.mu.Lock()
	defer a.driver.mu.Unlock()
	return slices.Clip(a.driver.events[eventKey{a.id, kind}])
}

// soFar returns the actor's events of one kind, and fails the test if the actor has failed.
func (a *actor) soFar(kind string) []event {
	a.t.Helper()
	if failures := a.seen("failed"); len(failures) > 0 && kind != "failed" {
		a.t.Fatalf("%s failed: %s: %s", a.name, failures[0].Error, failures[0].Message)
	}
	if !a.driver.Running() {
		a.t.Fatalf("the %s driver ended", a.driver.language)
	}
	return a.seen(kind)
}

// await returns the actor's events of one kind, once there are n.
func (a *actor) await(kind string, n int) (events []event) {
	a.t.Helper()
	eventually(a.t, fmt.Sprintf("%s has %d %s events", a.name, n, kind), func() bool {
		events = a.soFar(kind)
		return len(events) >= n
	})
	return slices.Clone(events)
}

// beginSend sends records without waiting.
func (a *actor) beginSend(records []payload) {
	a.t.Helper()
	a.sends++
	a.tell("send", fields{"records": records})
}

// send returns the records' results.
func (a *actor) send(records ...payload) []event {
	a.t.Helper()
	a.beginSend(records)
	return a.await("sent", a.sends)[a.sends-1].Results
}

func (a *actor) close() {
	a.t.Helper()
	a.tell("close", fields{})
	a.await("closed", 1)
}
