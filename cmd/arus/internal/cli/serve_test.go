package cli

import (
	"crypto/x509"
	"log/slog"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	arus "github.com/arusmq/arus/clients/go"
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

// The client is made but not used, so no address is dialled.
func TestACommandSendsATokenInTheClearOnlyToLoopback(t *testing.T) {
	t.Setenv("ARUS_TOKEN", "open-sesame")
	for args, refuses := range map[string]bool{
		"--server broker.example:1":                          true,
		"--server 127.0.0.1:1,http://broker.example":         true,
		"--server broker.example:1 --allow-plaintext-tokens": false,
		"--server https://broker.example":                    false,
		"--server http://127.0.0.1:1":                        false,
	} {
		flags := pflag.NewFlagSet("", pflag.PanicOnError)
		connect := declareConnectFlags(flags)
		must(flags.Parse(strings.Fields(args)))
		a := &app{clientConfig: func() (arus.Config, error) { return connect.clientConfig(slog.New(slog.DiscardHandler)) }}
		client, err := a.newClient()
		if err == nil {
			must(client.Close())
		}
		if (err != nil) != refuses || refuses && !strings.Contains(err.Error(), "or add --allow-plaintext-tokens") {
			t.Errorf("%s: got %v", args, err)
		}
	}
}
