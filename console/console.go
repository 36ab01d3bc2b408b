// Package console holds the broker's web console.
//
// The folder static is built from src by `make generate`, and is committed so that a plain
// `go build` has it. The files hold no secret: the page signs in to the public API like any client.
package console

import (
	"embed"
	"net/http"
	"strings"
)

//go:embed static
var static embed.FS

// policy lets the page load its own files and call its own broker, and nothing else. With Trusted
// Types required and none allowed, no string can become markup, whatever a record holds.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the console's page at / and its other files under /console/.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		// A page must not outlive the broker's version that it was built with.
		header.Set("Cache-Control", "no-cache")

		switch name, isAsset := strings.CutPrefix(r.URL.Path, "/console/"); {
		case r.URL.Path == "/":
			http.ServeFileFS(w, r, static, "static/index.html")
		case !isAsset:
			http.NotFound(w, r)
		case name == "":
			http.Redirect(w, r, "/", http.StatusFound)
		default:
			// ServeFileFS would ask the system's table of types, which on Windows may be wrong,
			// and nosniff makes a browser refuse a script of the wrong type.
			header.Set("Content-Type", contentTypes[name])
			http.ServeFileFS(w, r, static, "static/"+name)
		}
	})
}

var contentTypes = map[string]string{
	"main.js":   "text/javascript; charset=utf-8",
	"style.css": "text/css; charset=utf-8",
	"icon.svg":  "image/svg+xml",
}
