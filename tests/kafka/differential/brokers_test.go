package differential

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
	"github.com/arusmq/arus/tests/kafka/internal/realkafka"
)

var runningKafka = flag.String("kafka", "", "use a Kafka that is running with the settings in realkafka, given as ADDRESS,SASL_ADDRESS")

// A target is a broker under test.
type target struct {
	name string
	addr string
	// saslAddr needs the user and the password.
	saslAddr string
}

const (
	user     = realkafka.User
	password = realkafka.Password
	// nodeID is the id of each lone broker.
	nodeID = 1
)

func startKafka(t *testing.T) target {
	testtool.Make(t, realkafka.Jars)
	addr, saslAddr, given := strings.Cut(*runningKafka, ",")
	if !given {
		addr, saslAddr = realkafka.Start(t)
	}
	return target{"Kafka", addr, saslAddr}
}

// startArus starts two brokers, because a broker's one port either needs credentials or does not.
func startArus(t *testing.T) target {
	const access = `
tokens: [{name: tester, file: token}]
grants: [{to: ["token:tester"], allow: [admin], topics: ["*"], groups: ["*"], cluster: true}]
`
	dir := t.TempDir()
	writeFile(t, dir, "token", password)
	guarded := testbroker.StartDaemon(t, "--auth-file", writeFile(t, dir, "access.yaml", access))
	return target{"Arus", testbroker.StartDaemon(t).Addr, guarded.Addr}
}

func writeFile(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
