package connect

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	connectcors "connectrpc.com/cors"
	"github.com/rs/cors"

	"github.com/arusmq/arus/internal/errs"
)

// preflightSeconds is how long a browser may remember that a page is allowed: the most that Chromium will.
const preflightSeconds = 7200

// A Gate refuses requests from web pages that are not listed. It is needed even on loopback: any page that the user
// has open can send requests there, and with DNS rebinding can do so under its own host name.
type Gate struct {
	origins []string
	hosts   []string
}

// NewGate returns a gate that lets in pages of these origins, and these host names besides loopback's.
func NewGate(origins, hosts []string) (Gate, error) {
	var g Gate
	for _, origin := range origins {
		u, err := url.Parse(strings.ToLower(origin))
		if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") ||
			strings.TrimSuffix(u.String(), "/") != u.Scheme+"://"+u.Host {
			return g, fmt.Errorf("%q is not an origin; use a scheme and a host with no path or wildcard, such as https://shop.example", origin)
		}
		// A browser leaves out the scheme's own port.
		usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
		g.origins = append(g.origins, u.Scheme+"://"+strings.TrimSuffix(u.Host, usualPort))
	}
	for _, host := range hosts {
		if host == "" || strings.ContainsAny(host, "/:* ") {
			return g, fmt.Errorf("%q is not a host name; use one with no scheme, port or wildcard, such as arus.example", host)
		}
		g.hosts = append(g.hosts, hostName(host))
	}
	return g, nil
}

// Guard refuses a request from an origin that is not listed before it has any effect. CORS alone would only hide the
// reply. A broker that is not on loopback cannot know its own host names, so it checks the host only if some are
// listed.
//
// The console's page has the broker's own origin, and need not be listed. But if the host name is not known to be the
// broker's, the page could be anyone's. It is then allowed only if callers must authenticate.
func (g Gate) Guard(next http.Handler, onLoopback, authenticates bool) http.Handler {
	checkHost := onLoopback || len(g.hosts) > 0
	next = cors.New(cors.Options{
		AllowOriginFunc:     g.listed,
		AllowedMethods:      connectcors.AllowedMethods(),
		AllowedHeaders:      append(connectcors.AllowedHeaders(), "Authorization", "Traceparent", "Tracestate", "Baggage"),
		ExposedHeaders:      connectcors.ExposedHeaders(),
		AllowPrivateNetwork: true,
		MaxAge:              preflightSeconds,
	}).Handler(next)
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		origin, ours := r.Header.Get("Origin"), g.ours(hostName(r.Host))
		ownPage := origin == "https://"+r.Host || origin == "http://"+r.Host && r.TLS == nil
		switch {
		case !ours && (checkHost || ownPage && !authenticates && !g.listed(origin)):
			err = errs.Forbidden.New("this broker does not answer to the name %.253q; use its address, or start it with --allow-host", r.Host)
		case origin != "" && !ownPage && !g.listed(origin):
			err = errs.Forbidden.New("pages from %.253q may not use this broker; start it with --cors-origin to allow them", origin)
		default:
			next.ServeHTTP(w, r)
			return
		}
		refuse(w, r, err)
	})
	return withUnauthenticatedTimeout(withGRPCWebText(guarded))
}

func (g Gate) listed(origin string) bool { return slices.Contains(g.origins, origin) }

// ours reports whether a host name is safe from DNS rebinding: an IP address, a loopback name, or a listed name.
func (g Gate) ours(name string) bool {
	_, notAnAddress := netip.ParseAddr(name)
	return notAnAddress == nil || name == "localhost" || strings.HasSuffix(name, ".localhost") || slices.Contains(g.hosts, name)
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}
