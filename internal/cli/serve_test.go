package cli

import (
	"crypto/x509"
	"log/slog"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/arusmq/arus/server"
)

func TestTheConsoleHasAHostThatABrowserCanUse(t *testing.T) {
	for addr, want := range map[string]string{
		"[::]:7450": "http://localhost:7450/", "0.0.0.0:7450": "http://localhost:7450/", "[::1]:9": "http://[::1]:9/",
	} {
		if got := consoleURL(server.Config{}, addr); got != want {
			t.Errorf("on %s: got %s, want %s", addr, got, want)
		}
	}
	certificate := &x509.Certificate{DNSNames: []string{"*.arus.example", "arus.example"}}
	for advertise, want := range map[string]string{"": "arus.example", "one.arus.example:7450": "one.arus.example"} {
		if got := certifiedName(certificate, "localhost", server.Config{Advertise: advertise}); got != want {
			t.Errorf("advertising %q: got %s, want %s", advertise, got, want)
		}
	}
}

func TestTokensThatLeaveTheMachineInTheClearGetAWarning(t *testing.T) {
	t.Setenv("ARUS_TOKEN", "open-sesame")
	for _, c := range []struct {
		addr, scheme, cert string
		warnings           int // of the broker and the command together
	}{{"broker.example:1", "", "", 2}, {"broker.example:1", "https://", "cert.pem", 0}, {"127.0.0.1:1", "http://", "", 0}} {
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, nil))
		warnOfCleartextTokens(server.Config{Listen: c.addr, AuthFile: "access.yaml", TLSCertFile: c.cert, Logger: logger})

		flags := pflag.NewFlagSet("", pflag.PanicOnError)
		connect := declareConnectFlags(flags)
		must(flags.Set("server", c.scheme+c.addr))
		_, err := connect.clientConfig(logger)
		if err != nil || strings.Count(log.String(), "in the clear") != c.warnings {
			t.Errorf("%+v: got the error %v and the log %q", c, err, log.String())
		}
	}
}
