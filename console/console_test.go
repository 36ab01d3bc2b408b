package console_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/arusmq/arus/console"
)

func TestHandler(t *testing.T) {
	for _, c := range []struct {
		path        string
		status      int
		contentType string
	}{
		{"/", http.StatusOK, "text/html"},
		{"/console/main.js", http.StatusOK, "text/javascript"},
		{"/console/style.css", http.StatusOK, "text/css"},
		{"/console/icon.svg", http.StatusOK, "image/svg+xml"},
		{"/console/", http.StatusFound, ""},
		{"/console/missing.js", http.StatusNotFound, "text/plain"},
		{"/main.js", http.StatusNotFound, "text/plain"},
	} {
		t.Run(c.path, func(t *testing.T) {
			reply := httptest.NewRecorder()
			console.Handler().ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil))
			header := reply.Header()
			if got := header.Get("Content-Type"); reply.Code != c.status || !strings.HasPrefix(got, c.contentType) {
				t.Errorf("got %d with %q, want %d with %q", reply.Code, got, c.status, c.contentType)
			}
			policy := header.Get("Content-Security-Policy")
			for _, want := range []string{"default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"} {
				if !strings.Contains(policy, want) {
					t.Errorf("the policy %q lacks %q", policy, want)
				}
			}
			if strings.Contains(policy, "unsafe") || header.Get("X-Content-Type-Options") != "nosniff" {
				t.Errorf("the headers are lax: %v", header)
			}
		})
	}
}
