package integration

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

// A busy machine takes its time over a handshake, and it is then no less a port that wants TLS.
func TestASlowHandshakeStillShowsThatAPortWantsTLS(t *testing.T) {
	t.Parallel()
	slow := httptest.NewUnstartedServer(http.NotFoundHandler())
	slow.EnableHTTP2 = true
	slow.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		time.Sleep(1100 * time.Millisecond)
		return nil, nil
	}}
	slow.StartTLS()
	defer slow.Close()
	addr := slow.Listener.Addr().String()
	_, err := configuredClient(t, arus.Config{Servers: []string{addr}}).Admin().Metadata(bounded(t), "")
	wantRefusal(t, err, arus.ErrUnavailable, "speaks only TLS")
}
