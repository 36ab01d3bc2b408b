// These tests start the built binary with the arguments and variables that the Dockerfile, the unit and the
// manifests give it. Only paths and addresses differ, so that all stays in a temporary folder and on loopback.
package deploy_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/arusmq/arus/internal/testsupport/testcache"
)

func TestDeployments(t *testing.T) {
	testcache.DependOn(testcache.BinarySources...)
	binary := filepath.Join(t.TempDir(), "arus")
	build := exec.Command("go", "build", "-o", binary, "../cmd/arus")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building arus: %v\n%s", err, out)
	}
	t.Run("the image is not open unless told", func(t *testing.T) { testImage(t, newMachine(t, binary)) })
	t.Run("the unit serves and stops", func(t *testing.T) { testUnit(t, newMachine(t, binary)) })
	t.Run("the StatefulSet founds a cluster and rolls", func(t *testing.T) { testStatefulSet(t, binary) })
}

// directives returns what the pattern's group matches, in each line of a file that it fits.
func directives(t *testing.T, path, pattern string) (values []string) {
	text, err := os.ReadFile(path)
	check(t, err)
	for _, match := range regexp.MustCompile("(?m)^"+pattern+"$").FindAllStringSubmatch(string(text), -1) {
		values = append(values, match[1])
	}
	if len(values) == 0 {
		t.Fatalf("%s has no %s", path, pattern)
	}
	return values
}

func testImage(t *testing.T, m *machine) {
	var args []string
	check(t, yaml.Unmarshal([]byte(directives(t, "../Dockerfile", `CMD (.*)`)[0]), &args))
	env := directives(t, "../Dockerfile", `ENV (.*)`)

	// Whether an address is open is in question, so it stays a wildcard. The broker is never to bind it.
	refused := m.start(args, env, "0.0.0.0:7450", "0.0.0.0:0")
	if status := refused.wait(); status != 2 || !strings.Contains(refused.log(), "--insecure") {
		t.Fatalf("with no rules it exits %d", status)
	}

	m.write("/etc/arus/access.yaml", rules)
	m.write("/etc/arus/ops.token", token)
	broker := m.start(append(args, "--auth-file", "/etc/arus/access.yaml"), env)
	c := caller{t, http.DefaultClient, "http://" + m.api}
	c.await("/readyz")
	c.checkGuarded()
	m.checkHolds(directives(t, "../Dockerfile", `VOLUME (.*)`)[0])
	broker.terminate()
}

func testUnit(t *testing.T, m *machine) {
	args := strings.Fields(directives(t, "arus.service", `ExecStart=/usr/local/bin/arus (.*)`)[0])
	env := directives(t, "arus.service", `Environment=(.*)`)

	broker := m.start(args, append(env, "ARUS_LISTEN="+m.api))
	caller{t, http.DefaultClient, "http://" + m.api}.await("/readyz")
	m.checkHolds("/var/lib/" + directives(t, "arus.service", `StateDirectory=(.*)`)[0])
	broker.terminate()

	final := directives(t, "arus.service", `RestartPreventExitStatus=(.*)`)
	status := m.start(args, append(env, "ARUS_LISTEN=nonsense")).wait()
	if !slices.Contains(final, fmt.Sprint(status)) {
		t.Fatalf("a wrong setting exits %d, and systemd would restart it for ever", status)
	}

	// Go's runtime ends the process on this signal as it does on a panic.
	broker = m.start(args, append(env, "ARUS_LISTEN="+m.api))
	caller{t, http.DefaultClient, "http://" + m.api}.await("/readyz")
	check(t, unix.Prlimit(broker.cmd.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil))
	check(t, broker.cmd.Process.Signal(unix.SIGABRT))
	status = broker.wait()
	if status == 0 || slices.Contains(final, fmt.Sprint(status)) {
		t.Fatalf("a crash exits %d, and systemd would not restart it", status)
	}
}

func testStatefulSet(t *testing.T, binary string) {
	set := readStatefulSet(t)
	container := set.Spec.Template.Spec.Containers[0]
	pods := schedule(t, set, binary)

	// Pods must live without being ready until the last has started, which only this policy allows.
	if set.Spec.PodManagementPolicy != "Parallel" {
		t.Fatal("the first pod would wait for ever for the others")
	}
	// With that policy, a rolling update deletes a pod even while another is down, and ignores the disruption budget.
	if set.Spec.UpdateStrategy.Type != "OnDelete" {
		t.Fatal("a change of the StatefulSet could take down a majority")
	}
	for n, p := range pods {
		p.run()
		p.await(container.StartupProbe.HTTPGet.Path)
		p.await(container.LivenessProbe.HTTPGet.Path)
		if n < len(pods)-1 && p.succeeds(container.ReadinessProbe.HTTPGet.Path) {
			t.Fatalf("%s is ready before the cluster is founded", p.name)
		}
	}
	for _, p := range pods {
		p.await(container.ReadinessProbe.HTTPGet.Path)
		p.checkGuarded()
		p.checkHolds(set.mountPath("data"))
	}

	pods[0].call("AdminService/CreateTopic", `{"name": "orders"}`)
	for _, p := range slices.Backward(pods) {
		p.call("BrokerService/Publish", `{"topic": "orders", "batch": {"records": [{"value": "b3JkZXI="}]}}`)
		p.process.terminate()
		p.run()
		p.await(container.ReadinessProbe.HTTPGet.Path)
	}
	fetched := pods[0].call("BrokerService/Fetch", `{"topic": "orders", "start": {"offset": 0}}`)
	if strings.Count(fetched, "b3JkZXI=") != len(pods) {
		t.Fatalf("after the roll the topic has %s", fetched)
	}
	metadata := pods[0].call("BrokerService/Metadata", `{}`)
	for _, p := range pods {
		if !strings.Contains(metadata, `"`+p.api+`"`) {
			t.Errorf("%s is not advertised in %s", p.name, metadata)
		}
	}
}
