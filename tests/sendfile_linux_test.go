package tests

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestRawFetchUsesSendfile(t *testing.T) {
	t.Parallel()
	dir, trace := t.TempDir(), filepath.Join(t.TempDir(), "trace")
	serve := serveCommand(dir)
	// With -D the broker is this test's own child, and strace ends with it.
	traced := exec.Command("strace", append([]string{"-D", "-f", "--seccomp-bpf", "-e", "trace=sendfile", "-o", trace}, serve.Args...)...)
	traced.Env = serve.Env
	b := adopt(start(t, traced), dir)

	input := strings.Repeat(strings.Repeat("x", 999)+"\n", 500)
	b.run("topic", "create", "orders")
	b.produce(input, "orders")

	request, err := proto.Marshal(&arusv1.FetchRequest{Topic: "orders", Raw: true})
	check(t, err)
	curl := exec.Command("curl", "-sS", "--fail", "--http1.1", "-H", "Content-Type: application/proto",
		"--data-binary", "@-", "http://"+b.addr+"/arus.v1.BrokerService/Fetch")
	curl.Env, curl.Stdin = environment(b.addr), bytes.NewReader(request)
	var response arusv1.FetchResponse
	check(t, proto.Unmarshal([]byte(start(t, curl).succeeds()), &response))
	equal(t, "values", strings.Join(valuesOf(response.GetBatches()), "\n")+"\n", input)
	equal(t, "next offset", response.GetNextOffset(), 500)

	b.terminate()
	calls, err := os.ReadFile(trace)
	check(t, err)
	sent := 0
	for _, match := range regexp.MustCompile(`(?m)sendfile.* = (\d+)$`).FindAllSubmatch(calls, -1) {
		n, err := strconv.Atoi(string(match[1]))
		check(t, err)
		sent += n
	}
	// net/http copies the first few hundred bytes itself.
	if sent < len(input)*9/10 {
		t.Errorf("sendfile sent %d of about %d bytes:\n%s", sent, len(input), calls)
	}
}
