package kafka

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// The superuser of a test's PostgreSQL, whose database has the same name.
const (
	postgresUser     = "postgres"
	postgresPassword = "postgres-0123456789abcdef"
)

// A postgres is a PostgreSQL server with logical replication, which listens only on loopback.
type postgres struct{ host, port string }

func startPostgres(t *testing.T) postgres {
	t.Helper()
	testtool.Make(t, "postgresql")
	host, port, err := net.SplitHostPort(testport.Reserve(t))
	check(t, err)
	dir := t.TempDir()
	data, passwordFile := filepath.Join(dir, "data"), filepath.Join(dir, "password")
	check(t, os.WriteFile(passwordFile, []byte(postgresPassword), 0o600))

	// PostgreSQL refuses to run as root.
	command := exec.Command
	if os.Geteuid() == 0 {
		const nobody = 65534
		check(t, os.Chmod(filepath.Dir(dir), 0o711))
		check(t, os.Chown(dir, nobody, nobody))
		check(t, os.Chown(passwordFile, nobody, nobody))
		command = func(program string, args ...string) *exec.Cmd {
			cmd := exec.Command("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep", program)
			cmd.Args, cmd.Dir = append(cmd.Args, args...), dir
			return cmd
		}
	}
	start(t, command(postgresProgram("initdb"), "--pgdata", data, "--username", postgresUser, "--pwfile", passwordFile,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale", "--no-sync"), "").Succeeds()
	server := start(t, command(postgresProgram("postgres"), "-D", data, "-h", host, "-p", port,
		"-c", "unix_socket_directories=", "-c", "wal_level=logical"), "")
	t.Cleanup(func() {
		server.Signal(syscall.SIGQUIT) // Unlike a kill, this also ends its children and frees its shared memory.
		server.Wait()
	})
	server.Await(&server.Stderr, "ready to accept connections")
	return postgres{host, port}
}

// postgresProgram looks in Debian's folder for a program, and otherwise leaves it to PATH.
func postgresProgram(name string) string {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Join(filepath.Dir(found[0]), name)
	}
	return name
}

// run runs statements, which must succeed.
func (p postgres) run(t *testing.T, sql string) {
	t.Helper()
	cmd := exec.Command(postgresProgram("psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "-h", p.host, "-p", p.port, "-U", postgresUser)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+postgresPassword)
	start(t, cmd, sql).Succeeds()
}
