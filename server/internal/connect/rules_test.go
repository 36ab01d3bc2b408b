package connect

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
)

func TestACallWithNoRuleIsRefusedEvenToTheTrusted(t *testing.T) {
	authority, err := auth.New("", false, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	trusted, err := authority.Authenticate(new(http.Request))
	if err != nil {
		t.Fatal(err)
	}
	call := authorize(func(context.Context, connect.Spec, connect.ServerStream) error { return nil })
	if err := call(auth.With(t.Context(), trusted), connect.Spec{Procedure: "/arus.v1.AdminService/New"}, nil); !errors.Is(err, errs.Forbidden) {
		t.Errorf("got %v, want %v", err, errs.Forbidden)
	}
}
