package server_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

func TestOnlyListedPagesAndNamesGetIn(t *testing.T) {
	b := must(startOn(t, simdisk.New(1), Config{CORSOrigins: []string{"HTTPS://Shop.example:443/"}, AllowedHosts: []string{"Arus.example"}}))(t)
	b.topic("t", 1)
	stored := 0
	for _, c := range []struct{ method, host, origin, refusal string }{
		{"POST", "", "", ""},
		{"POST", "localhost:1", "", ""},
		{"POST", "[::1]:1", "", ""},
		{"POST", "arus.example.", "https://shop.example", ""},
		{"OPTIONS", "", "https://shop.example", ""},
		{"POST", "rebound.example:7450", "", "--allow-host"},
		{"POST", "localhost.rebound.example", "", "--allow-host"},
		{"POST", "", "http://shop.example", "--cors-origin"},
		{"POST", "", "https://shop.example.other.example", "--cors-origin"},
		{"POST", "", "null", "--cors-origin"},
		{"OPTIONS", "", "https://other.example", "--cors-origin"},
	} {
		url := "http://" + b.server.Addr() + "/arus.v1.BrokerService/Publish"
		req := must(http.NewRequestWithContext(b.ctx, c.method, url, strings.NewReader(`{"topic":"t","records":[{}]}`)))(t)
		req.Host, req.Close = c.host, true
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Origin", c.origin)
		req.Header.Set("Access-Control-Request-Method", "POST")
		req.Header.Set("Access-Control-Request-Headers", "connect-protocol-version,content-type")
		resp, err := new(http.Transport).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		body := string(must(io.ReadAll(resp.Body))(t))
		resp.Body.Close()
		allowed := resp.Header.Get("Access-Control-Allow-Origin")
		if c.refusal == "" && (resp.StatusCode >= 300 || allowed != c.origin) ||
			c.refusal != "" && (resp.StatusCode != http.StatusForbidden || allowed != "" || !strings.Contains(body, c.refusal)) {
			t.Errorf("%+v: %s, allowing %q: %s", c, resp.Status, allowed, body)
		}
		if c.refusal == "" && c.method == "POST" {
			stored++
		}
	}
	equal(t, "records stored", len(must(b.values("t", 0))(t)), stored)
}

func TestABadOriginOrHostIsRefusedAtStart(t *testing.T) {
	for _, origin := range []string{"*", "shop.example", "https://*.example", "https://shop.example/orders", "https://me@shop.example", "null", ""} {
		if _, err := startOn(t, simdisk.New(1), Config{CORSOrigins: []string{origin}}); err == nil || !strings.Contains(err.Error(), "is not an origin") {
			t.Errorf("%q: %v", origin, err)
		}
	}
	if _, err := startOn(t, simdisk.New(1), Config{AllowedHosts: []string{"arus.example:7450"}}); err == nil {
		t.Error("a host with a port was taken")
	}
}
