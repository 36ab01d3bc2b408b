package flagval

import (
	"maps"
	"math/big"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/input"
)

var sizeForm = regexp.MustCompile(`^([0-9.]+)[\s\v\x{85}\pZ]*(?:([kmgtpe])(i?))?b?[\s\v\x{85}\pZ]*$`)

// FuzzSize compares a size with exact arithmetic. Only a unit's fraction may be rounded, and never to nothing.
func FuzzSize(f *testing.F) {
	for _, s := range []string{"0", "0.0", "4096", "1.5 gib", "0.1KiB", "9007199254740993", "8EiB", "1,5GB", "0.5", "64.000", "0.0001KB"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got, err := Size[int64](s)
		if small, smallErr := Size[int32](s); smallErr == nil && (err != nil || int64(small) != got) {
			t.Fatalf("got %d in 32 bits, and %d, %v in 64", small, got, err)
		}
		if err != nil {
			return
		}
		m := sizeForm.FindStringSubmatch(strings.TrimSuffix(input.Words(s), "bytes"))
		if m == nil {
			t.Fatalf("%q is not a number and a unit, but gave %d", s, got)
		}
		exact, _ := new(big.Rat).SetString(m[1])
		for range strings.IndexAny("kmgtpe", m[2]) + 1 {
			exact.Mul(exact, big.NewRat(map[string]int64{"": 1000, "i": 1024}[m[3]], 1))
		}
		want, _ := exact.Float64()
		right := exact.Cmp(big.NewRat(got, 1)) == 0
		if strings.Contains(s, ".") {
			right = m[2] != "" && max(want-float64(got), float64(got)-want) <= 1+want*1e-15 && (got == 0) == (want == 0)
		}
		if !right {
			t.Fatalf("%q gave %d, not %s", s, got, exact.FloatString(2))
		}
	})
}

func FuzzDuration(f *testing.F) {
	for _, s := range []string{"0", "90s", "1.5d", "1d12h0.5ms", "1d-1h", "-1s", "106751d23h47m16.854775807s", "106752d"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got, err := Duration(s)
		stdUnit, stockErr := time.ParseDuration(s)
		if stockErr == nil && (stdUnit > 0 && (err != nil || got != stdUnit) || stdUnit < 0 && err == nil) {
			t.Fatalf("got %v, %v; the stock parser has %v, %v", got, err, stdUnit, stockErr)
		}
		if again, err := Duration(FormatDuration(got)); got < 0 || again != got || err != nil {
			t.Fatalf("%v is written as %s, which gives %v, %v", got, FormatDuration(got), again, err)
		}
	})
}

// FuzzPosition checks that no text can be read two ways, and that a number is never anything but that offset.
func FuzzPosition(f *testing.F) {
	for _, s := range []string{"earliest", "latest", "0", "010", "-0", "-1", "9223372036854775808", "2h", "0s", "2026-01-31T09:00:00+01:00", "2026-01-31"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got, err := Position(s)
		number, isNumber := new(big.Int).SetString(input.Trim(s), 10)
		instant, timeErr := input.Time(s)
		age, _ := Duration(strings.TrimSuffix(input.Trim(s), " ago"))
		var right bool
		switch start := got.Proto(); {
		case isNumber && number.IsInt64() && number.Sign() >= 0:
			right = err == nil && got == arus.AtOffset(number.Int64())
		case timeErr == nil:
			right = err == nil && start.GetTime().AsTime().Equal(instant)
		case age > 0:
			right = err == nil && time.Since(start.GetTime().AsTime().Add(age)).Abs() < time.Hour
		default:
			right = (err == nil) == (input.Words(s) == "earliest" || input.Words(s) == "latest")
		}
		if !right {
			t.Fatalf("%q gave %v, %v", s, got, err)
		}
	})
}

// FuzzPeers checks that each peer has an id and an address of its own, in a form that reads back the same.
func FuzzPeers(f *testing.F) {
	for _, s := range []string{"1=A.example:01, 2=[::ffff:10.0.0.1]:7451", "1=[::1]:1,2=[0::1]:1", "1=a:1,01=b:1", "0=a:1", "1=[fe80::1%eth0]:1", "1=[::%0]:1"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		var got, again Peers
		if got.Set(s) != nil {
			return
		}
		if err := again.Set(got.String()); err != nil || !maps.Equal(got, again) || len(got) != strings.Count(s, "=") {
			t.Fatalf("%q gave %v, and then %v, %v", s, got, again, err)
		}
		for id, address := range got {
			host, port, err := net.SplitHostPort(address)
			host, _, _ = strings.Cut(host, "%")
			if err != nil || id == 0 || id > 65535 || port == "0" || host == "" || net.ParseIP(host).IsUnspecified() {
				t.Fatalf("%q gave node %d the address %q", s, id, address)
			}
		}
	})
}
