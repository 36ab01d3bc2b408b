package outbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testcache"
	"github.com/arusmq/arus/internal/testsupport/testpostgres"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

const example = "examples/go/outbox"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A shop is a database with an outbox, and a broker with the topic "orders".
type shop struct {
	t      *testing.T
	ctx    context.Context
	db     testpostgres.Server
	broker *arustest.Broker
	reader *arus.Reader
}

func newShop(t *testing.T) *shop {
	testtool.Make(t, "bin/outbox", example)
	s := &shop{t: t, db: testpostgres.Start(t), broker: arustest.Start(t)}
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	schema, err := os.ReadFile(filepath.Join(testcache.Root(), example, "schema.sql"))
	check(t, err)
	s.db.Run(t, string(schema))
	_, err = s.broker.Client().Admin().CreateTopic(s.ctx, "orders", nil)
	check(t, err)
	s.reader, err = s.broker.Client().NewReader(s.ctx, arus.ReaderConfig{Topics: []string{"orders"}})
	check(t, err)
	return s
}

func (s *shop) startRelay() *testbroker.Process {
	cmd := exec.Command(filepath.Join(testcache.Root(), "bin", "outbox"), "-server", s.broker.Addr())
	cmd.Env = append(os.Environ(), "DATABASE_URL="+s.db.URL())
	testbroker.DieWithTest(cmd)
	return testbroker.StartProcess(s.t, cmd)
}

// insert returns the statement that inserts rows whose values count from one number up to, but not including, another.
func insert(from, to int) string {
	return fmt.Sprintf("INSERT INTO outbox (topic, value) SELECT 'orders', n::text::bytea FROM generate_series(%d, %d) n;\n", from, to-1)
}

// read returns the values of the topic's next records.
func (s *shop) read(count int) (values []int) {
	s.t.Helper()
	for range count {
		r, err := s.reader.Next(s.ctx)
		check(s.t, err)
		n, err := strconv.Atoi(string(r.Value))
		check(s.t, err)
		values = append(values, n)
	}
	return values
}

// await waits until a query gives true.
func (s *shop) await(query string) {
	s.t.Helper()
	for strings.TrimSpace(s.db.Run(s.t, query)) != "t" {
		check(s.t, s.ctx.Err())
	}
}

// session returns a connection to the database, on which a transaction can stay open. Its function runs some statements.
func (s *shop) session() func(sql string) {
	cmd := s.db.Client()
	in, err := cmd.StdinPipe()
	check(s.t, err)
	psql, steps := testbroker.StartProcess(s.t, cmd), 0
	return func(sql string) {
		steps++
		_, err := io.WriteString(in, fmt.Sprintf("%s\nSELECT 'step %d';\n", sql, steps))
		check(s.t, err)
		psql.Await(&psql.Stdout, fmt.Sprint("step ", steps))
	}
}

func TestAKilledRelayNeitherRepeatsNorLosesARow(t *testing.T) {
	const rows, kills = 100_000, 20
	s := newShop(t)
	s.db.Run(t, insert(0, rows))
	var got []int
	for i := range kills {
		relay := s.startRelay()
		got = append(got, s.read(1000)...)
		time.Sleep(time.Duration(i) * time.Millisecond) // This spreads the kills over the steps of a transaction.
		relay.Kill()
	}
	s.startRelay()
	s.db.Run(t, insert(rows, rows+1))
	for i, n := range append(got, s.read(rows+1-len(got))...) {
		if n != i {
			t.Fatalf("record %d is row %d", i, n)
		}
	}
	s.await("SELECT count(*) = 0 FROM outbox")
}

func TestARelayThatIsKilledBeforeItDeletesItsRowsDoesNotRepeatThem(t *testing.T) {
	s := newShop(t)
	s.db.Run(t, insert(0, 3))
	locker := s.session()
	locker("BEGIN; SELECT FROM outbox FOR UPDATE;")
	relay := s.startRelay()
	got := s.read(3)
	s.await("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
	relay.Kill()
	locker("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE wait_event_type = 'Lock'; COMMIT;")
	s.await("SELECT count(*) = 3 FROM outbox")

	s.db.Run(t, insert(3, 4))
	s.startRelay()
	if got = append(got, s.read(1)...); !slices.Equal(got, []int{0, 1, 2, 3}) {
		t.Fatalf("got the rows %v", got)
	}
}

func TestARowThatCommitsLateIsNotSkipped(t *testing.T) {
	s := newShop(t)
	s.db.Run(t, insert(0, 1))
	slow := s.session()
	slow("BEGIN;" + insert(1, 2))
	s.db.Run(t, insert(2, 3))
	s.startRelay()
	got := s.read(1) // The relay has now polled while row 2 was committed and row 1 was not.
	slow("COMMIT;")
	s.db.Run(t, insert(3, 4))
	if got = append(got, s.read(2)...); !slices.Equal(got, []int{0, 1, 2}) {
		t.Fatalf("got the rows %v", got)
	}
}
