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
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

func TestRawFetchUsesSendfile(t *testing.T) {
	t.Parallel()
	testtool.Need(t, testtool.Strace, testtool.Curl)
	b, trace := planBroker(t), filepath.Join(t.TempDir(), "trace")
	// With -D the broker is this test's own child, and strace ends with it.
	b.Wrapper = []string{"strace", "-D", "-f", "--seccomp-bpf", "-e", "trace=sendfile", "-o", trace}
	b.Start()

	input := strings.Repeat(strings.Repeat("x", 999)+"\n", 500)
	b.run("topic", "create", "orders")
	b.produce(input, "orders")

	request, err := proto.Marshal(&arusv1.FetchRequest{Topic: "orders", Raw: true})
	check(t, err)
	curl := exec.Command("curl", "-sS", "--fail", "--http1.1", "-H", "Content-Type: application/proto",
		"--data-binary", "@-", "http://"+b.Addr+"/arus.v1.BrokerService/Fetch")
	curl.Env, curl.Stdin = testbroker.Environment(t, b.Addr), bytes.NewReader(request)
	var response arusv1.FetchResponse
	check(t, proto.Unmarshal([]byte(start(t, curl).Succeeds()), &response))
	equal(t, "values", strings.Join(valuesOf(response.GetBatches()), "\n")+"\n", input)
	equal(t, "next offset", response.GetNextOffset(), 500)

	b.Terminate()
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
