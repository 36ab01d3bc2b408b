package arus

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A client connects only when it is used, so none of these addresses is dialled.
func TestATokenGoesInTheClearOnlyToLoopback(t *testing.T) {
	token := StaticToken("sesame")
	remote := []string{"broker.example:1"}
	for _, c := range []struct {
		config  Config
		refused bool
	}{
		{Config{Token: token}, false},
		{Config{Token: token, Servers: []string{"LocalHost:1", "http://127.1.2.3", "[::1]:1", "[::]:1", ":1"}}, false},
		{Config{Token: token, Servers: remote}, true},
		{Config{Token: token, Servers: []string{"http://192.0.2.1"}}, true},
		{Config{Token: token, Servers: []string{"127.0.0.1:1", "127.0.0.1.example:1"}}, true},
		{Config{Token: token, Servers: remote, AllowPlaintextTokens: true}, false},
		{Config{Token: token, Servers: remote, TLS: new(tls.Config)}, false},
		{Config{Token: token, Servers: []string{"https://a.example", "b.example:1"}}, false},
		{Config{Servers: remote}, false},
	} {
		client, err := NewClient(c.config)
		if err == nil {
			_ = client.Close()
		}
		explained := errors.Is(err, ErrInvalidRequest) && strings.Contains(err.Error(), "AllowPlaintextTokens")
		if (err != nil) != c.refused || explained != c.refused {
			t.Errorf("%v: got %v", c.config.Servers, err)
		}
	}
}

func TestAnAdvertisedAddressThatWouldExposeTheTokenIsNotUsed(t *testing.T) {
	advertised := &arusv1.MetadataResponse{ClusterId: "c", NodeId: 1, Brokers: []*arusv1.BrokerAddress{
		{NodeId: 2, Address: "127.0.0.1:1"}, {NodeId: 3, Address: "192.0.2.1:1"},
	}}
	for _, c := range []struct {
		config Config
		want   []uint64
	}{
		{Config{Token: StaticToken("sesame")}, []uint64{2}},
		{Config{Token: StaticToken("sesame"), AllowPlaintextTokens: true}, []uint64{2, 3}},
		{Config{Token: StaticToken("sesame"), TLS: new(tls.Config)}, []uint64{2, 3}},
		{Config{}, []uint64{2, 3}},
	} {
		c.config.Logger = slog.New(slog.DiscardHandler)
		client, err := NewClient(c.config)
		if err != nil {
			t.Fatal(err)
		}
		// With no way to dial, its probes go nowhere.
		noDial := func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("the test dials nothing")
		}
		client.transport.DialContext, client.transport.DialTLSContext = noDial, noDial
		client.updateAddresses(advertised)
		if got := slices.Sorted(maps.Keys(client.addresses.adverts)); !slices.Equal(got, c.want) {
			t.Errorf("it would probe the brokers %v, want %v", got, c.want)
		}
		_ = client.Close()
	}
}
