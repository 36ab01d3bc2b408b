package server

import (
	"strings"
	"testing"
)

// It checks only the settings, so nothing listens on these addresses.
func TestABrokerTakesTokensInTheClearOnlyOnLoopback(t *testing.T) {
	for listen, refuses := range map[string]bool{
		"": false, "127.0.0.1:1": false, "[::1]:1": false, "localhost:1": false,
		":1": true, "0.0.0.0:1": true, "[::]:1": true, "192.0.2.1:1": true, "broker.example:1": true,
	} {
		err := (&Config{Listen: listen, AuthFile: "access.yaml"}).complete()
		if (err != nil) != refuses || refuses && !strings.Contains(err.Error(), "AllowPlaintextTokens") {
			t.Errorf("%q: got %v", listen, err)
		}
		for _, config := range []Config{
			{Listen: listen},
			{Listen: listen, AuthFile: "access.yaml", AllowPlaintextTokens: true},
			{Listen: listen, AuthFile: "access.yaml", TLSCertFile: "broker.pem", TLSKeyFile: "broker.key"},
		} {
			if err := config.complete(); err != nil {
				t.Fatal(err)
			}
		}
	}
}
