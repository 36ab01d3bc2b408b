package tests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// TestScripts runs testdata/*.txtar, each with a broker of its own in ARUS_SERVER.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(testbroker.Environment(t, newBroker(env.T().(testing.TB)).Addr), "WORK="+env.WorkDir)
			env.Values[testKey{}] = env.T()
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": exitsWith, "until": printsInTime, "serve": servesWith, "certificate": makesCertificate,
		},
	})
}

type testKey struct{}

// servesWith is the command `serve FLAGS…`: it starts another broker, and puts its address in ADDR and its log so far in the file log.
func servesWith(ts *testscript.TestScript, _ bool, flags []string) {
	b := newBroker(ts.Value(testKey{}).(testing.TB), flags...)
	b.Await(&b.Stderr, `msg=ready`)
	ts.Setenv("ADDR", b.Addr)
	ts.Check(os.WriteFile(ts.MkAbs("log"), []byte(b.Stderr.String()), 0o600))
}

// makesCertificate is the command `certificate NAME`: it writes NAME.key and NAME.pem, which is for 127.0.0.1 and is its own authority.
func makesCertificate(ts *testscript.TestScript, _ bool, args []string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ts.Check(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: args[0]}, IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	ts.Check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}

// exitsWith is the command `status N PROGRAM ARGS…`: like exec, but the program must exit with N.
func exitsWith(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// printsInTime is the command `until PROGRAM ARGS… -- PATTERN`: it runs the program until its stdout matches.
func printsInTime(ts *testscript.TestScript, _ bool, args []string) {
	command, pattern := args[:slices.Index(args, "--")], regexp.MustCompile("(?m)"+args[len(args)-1])
	for deadline := time.Now().Add(patience); ts.Exec(command[0], command[1:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); {
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %#q in %v", pattern, patience)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
