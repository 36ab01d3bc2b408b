package deploy_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	token = "the-token-of-the-operator"
	rules = `
tokens: [{name: ops, file: ops.token}]
grants: [{to: ["token:ops"], allow: [admin, produce, consume], topics: ["*"], groups: ["*"], cluster: true}]`
	// patience bounds every wait. Only a failing test uses it up.
	patience = time.Minute
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A machine stands for a host or a container. It has a root folder and a loopback address
// of its own, so no other test takes its ports while its broker is down.
type machine struct {
	t            *testing.T
	binary, root string
	ip           net.IP
	api, peer    string
}

func newMachine(t *testing.T, binary string) *machine {
	m := &machine{t: t, binary: binary, root: t.TempDir(), ip: net.IPv4(127, 1+rand.N[byte](254), rand.N[byte](255), rand.N[byte](255))}
	for _, address := range []*string{&m.api, &m.peer} {
		socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: m.ip})
		check(t, err)
		defer socket.Close()
		*address = socket.Addr().String()
	}
	return m
}

func (m *machine) write(path, text string) {
	check(m.t, os.MkdirAll(filepath.Dir(m.root+path), 0o700))
	check(m.t, os.WriteFile(m.root+path, []byte(text), 0o600))
}

// checkHolds fails unless the broker keeps its data in this folder.
func (m *machine) checkHolds(dir string) {
	_, err := os.Stat(filepath.Join(m.root, dir, "version"))
	check(m.t, err)
}

// start runs the binary with no variables but these. It moves their paths and addresses to
// the machine's, after any other pairs of old and new text.
func (m *machine) start(args, env []string, pairs ...string) *process {
	local := strings.NewReplacer(append(slices.Clip(pairs),
		"/var/lib/", m.root+"/var/lib/", "/etc/", m.root+"/etc/", "0.0.0.0:7450", m.api, "0.0.0.0:7451", m.peer)...)
	log, err := os.CreateTemp(m.root, "log")
	check(m.t, err)
	defer log.Close()

	p := &process{t: m.t, cmd: exec.Command(m.binary, replaced(args, local)...), logPath: log.Name()}
	p.cmd.Dir, p.cmd.Stderr = m.root, log
	p.cmd.Env = append(replaced(env, local), "ARUS_DISK_RESERVE=1MiB")
	check(m.t, p.cmd.Start())
	m.t.Cleanup(func() {
		_, _ = p.cmd.Process.Kill(), p.cmd.Wait() // It may have ended already.
		if m.t.Failed() {
			m.t.Logf("%s:\n%s", p.cmd, p.log())
		}
	})
	return p
}

func replaced(texts []string, r *strings.Replacer) (out []string) {
	for _, text := range texts {
		out = append(out, r.Replace(text))
	}
	return out
}

type process struct {
	t       *testing.T
	cmd     *exec.Cmd
	logPath string
}

func (p *process) log() string {
	text, err := os.ReadFile(p.logPath)
	check(p.t, err)
	return string(text)
}

// wait returns the exit status.
func (p *process) wait() int {
	defer time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }).Stop()
	_ = p.cmd.Wait() // The status says how it ended.
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) terminate() {
	check(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	if status := p.wait(); status != 0 {
		p.t.Fatalf("after SIGTERM it exits %d", status)
	}
}

// A caller is a probe or a client of one broker.
type caller struct {
	test   *testing.T
	client *http.Client
	url    string
}

// do returns the status and the body, or 0 and why there was no answer.
func (c caller) do(method, path, body string, header http.Header) (int, string) {
	ctx, cancel := context.WithTimeout(c.test.Context(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	check(c.test, err)
	request.Header = header
	response, err := c.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(c.test, err)
	return response.StatusCode, string(text)
}

func (c caller) succeeds(probe string) bool {
	status, _ := c.do(http.MethodGet, probe, "", http.Header{})
	return status == http.StatusOK
}

func (c caller) await(probe string) {
	for deadline := time.Now().Add(patience); !c.succeeds(probe); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.test.Fatalf("gave up waiting for %s%s", c.url, probe)
		}
	}
}

// call makes a call with the operator's token, which must succeed.
func (c caller) call(procedure, request string) string {
	header := http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	status, response := c.do(http.MethodPost, "/arus.v1."+procedure, request, header)
	if status != http.StatusOK {
		c.test.Fatalf("%s: %d %s", procedure, status, response)
	}
	return response
}

// checkGuarded fails unless a call needs the token.
func (c caller) checkGuarded() {
	c.call("AdminService/ListTopics", "{}")
	status, response := c.do(http.MethodPost, "/arus.v1.AdminService/ListTopics", "{}", http.Header{"Content-Type": {"application/json"}})
	if status != http.StatusUnauthorized {
		c.test.Fatalf("with no token: %d %s", status, response)
	}
}
