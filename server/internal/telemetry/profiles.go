package telemetry

import (
	"net/http"
	"net/http/pprof"
)

// Profiles returns the handler of /debug/pprof/. It leaves out the command line,
// which in a program that embeds a broker may hold a secret.
func Profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}
