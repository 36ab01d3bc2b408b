package auth

import (
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"go.uber.org/goleak"

	"github.com/arusmq/arus/internal/errs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	aSecret  = "s3cr3t_0123456789abcdef0123456789abcdef"
	someRule = "grants: [{to: [anyone], allow: [monitor], topics: [public]}]\n"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// open loads rules from a folder that also has a file "secret", and these files: names and contents in turn.
func open(t *testing.T, rules string, files ...string) (*Authority, error) {
	dir := t.TempDir()
	for files = append(files, "rules", rules, "secret", aSecret+"\n"); len(files) > 0; files = files[2:] {
		must(0, os.WriteFile(filepath.Join(dir, files[0]), []byte(files[1]), 0o600))
	}
	return New(filepath.Join(dir, "rules"), false, slog.New(slog.NewTextHandler(t.Output(), nil)))
}

func withHeader(a *Authority, header string) (*Caller, error) {
	return a.Authenticate(&http.Request{Header: http.Header{"Authorization": {header}}})
}

// expect fails the test unless a token proves a principal, or is refused for a reason, unquoted.
func expect(t *testing.T, a *Authority, token string, want any) {
	t.Helper()
	caller, err := withHeader(a, "Bearer "+token)
	if reason, refuses := want.(errs.Reason); refuses {
		if !errors.Is(err, reason) || strings.Contains(err.Error(), token) {
			t.Errorf("got %v, want %v", err, reason)
		}
	} else if err != nil || caller.Name != want {
		t.Errorf("got %+v and %v, want %q", caller, err, want)
	}
}

type claims = map[string]any

// sign makes a JWT for ann with good claims, but for the changes. A nil removes one.
func sign(algorithm jose.SignatureAlgorithm, key any, changes claims) string {
	all := claims{"iss": "login", "aud": "arus", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return must(jwt.Signed(must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil))).Claims(all).Serialize())
}

const hmacIssuer = "issuers: [{issuer: login, audience: arus, secret-file: secret}]\n"

func signHMAC(changes claims) string { return sign(jose.HS256, []byte(aSecret), changes) }
