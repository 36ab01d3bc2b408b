// Package console holds the broker's web console.
//
// The folder static is built from src by `make generate`, and is committed so that a plain
// `go build` has it. The files hold no secret: the page signs in to the public API like any client.
package console

import (
	"embed"
	"net/http"
)

//go:embed static
var static embed.FS

// policy lets the page load its own files and call its own broker, and nothing else. With Trusted
// Types required and none allowed, no string can become markup, whatever a record holds.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// files are what is served, by path. Their types are stated because the system's table may be wrong,
// as on some Windows machines, and with nosniff a browser would then refuse the script.
var files = map[string]struct{ name, contentType string }{
	"/":                  {"static/index.html", "text/html; charset=utf-8"},
	"/console/main.js":   {"static/main.js", "text/javascript; charset=utf-8"},
	"/console/style.css": {"static/style.css", "text/css; charset=utf-8"},
	"/console/icon.svg":  {"static/icon.svg", "image/svg+xml"},
}

// Handler serves the console's page at / and its other files under /console/.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		// A cached page must not outlive an upgrade of the broker.
		header.Set("Cache-Control", "no-cache")

		switch file, ok := files[r.URL.Path]; {
		case ok:
			header.Set("Content-Type", file.contentType)
			http.ServeFileFS(w, r, static, file.name)
		case r.URL.Path == "/console/":
			http.Redirect(w, r, "/", http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	})
}
