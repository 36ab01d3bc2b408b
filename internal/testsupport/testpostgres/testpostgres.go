// Package testpostgres starts the system's PostgreSQL for a test.
package testpostgres

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// The superuser of a test's PostgreSQL, whose database has the same name.
const (
	User     = "postgres"
	Password = "postgres-0123456789abcdef"
)

// A Server is a PostgreSQL server with logical replication, which listens only on loopback.
type Server struct{ Host, Port string }

// Start runs a server with an empty database until the test ends.
func Start(t *testing.T) Server {
	t.Helper()
	testtool.Make(t, "postgresql")
	host, port, err := net.SplitHostPort(testport.Reserve(t))
	check(t, err)
	dir := t.TempDir()
	data, passwordFile := filepath.Join(dir, "data"), filepath.Join(dir, "password")
	check(t, os.WriteFile(passwordFile, []byte(Password), 0o600))

	// PostgreSQL refuses to run as root.
	command := exec.Command
	if os.Geteuid() == 0 {
		const nobody = 65534
		check(t, os.Chmod(filepath.Dir(dir), 0o711))
		check(t, os.Chown(dir, nobody, nobody))
		check(t, os.Chown(passwordFile, nobody, nobody))
		command = func(path string, args ...string) *exec.Cmd {
			cmd := exec.Command("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep", path)
			cmd.Args, cmd.Dir = append(cmd.Args, args...), dir
			return cmd
		}
	}
	start(t, command(program("initdb"), "--pgdata", data, "--username", User, "--pwfile", passwordFile,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale", "--no-sync")).Succeeds()
	server := start(t, command(program("postgres"), "-D", data, "-h", host, "-p", port,
		"-c", "unix_socket_directories=", "-c", "wal_level=logical"))
	t.Cleanup(func() {
		server.Signal(syscall.SIGQUIT) // Unlike a kill, this also ends its children and frees its shared memory.
		server.Wait()
	})
	server.Await(&server.Stderr, "ready to accept connections")
	return Server{host, port}
}

// program looks in Debian's folder for a program, and otherwise leaves it to PATH.
func program(name string) string {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Join(filepath.Dir(found[0]), name)
	}
	return name
}

// URL returns the address of the superuser's database, with the password.
func (s Server) URL() string {
	return "postgres://" + User + ":" + Password + "@" + net.JoinHostPort(s.Host, s.Port) + "/" + User
}

// Client returns the command for a psql that prints only the values of its results, and stops at an error.
func (s Server) Client() *exec.Cmd {
	cmd := exec.Command(program("psql"), "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set", "ON_ERROR_STOP=1",
		"-h", s.Host, "-p", s.Port, "-U", User)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+Password)
	testbroker.DieWithTest(cmd)
	return cmd
}

// Run runs statements, which must succeed, and returns their results.
func (s Server) Run(t *testing.T, sql string) string {
	t.Helper()
	cmd := s.Client()
	cmd.Stdin = strings.NewReader(sql)
	return testbroker.StartProcess(t, cmd).Succeeds()
}

func start(t *testing.T, cmd *exec.Cmd) *testbroker.Process {
	t.Helper()
	testbroker.DieWithTest(cmd)
	return testbroker.StartProcess(t, cmd)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
