package errs

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestCatalogueMatchesTheContract(t *testing.T) {
	contract, err := os.ReadFile("../../proto/arus/v1/error.proto")
	if err != nil {
		t.Fatal(err)
	}
	documented := regexp.MustCompile(`\((\w+)(, retryable)?\)\n\s*(REASON_\w+) =`).FindAllStringSubmatch(string(contract), -1)
	if want := len(arusv1.Reason_name) - 1; len(documented) != want || len(catalogue) != want {
		t.Fatalf("%d reasons, %d documented, %d in the catalogue", want, len(documented), len(catalogue))
	}
	for _, m := range documented {
		entry := catalogue[Reason(arusv1.Reason_value[m[3]])]
		if entry.code.String() != m[1] || entry.retryable != (m[2] != "") {
			t.Errorf("%s is %+v, but is documented as (%s%s)", m[3], entry, m[1], m[2])
		}
	}
}

func TestAnErrorSurvivesAnRPC(t *testing.T) {
	sent := fmt.Errorf("wrapped: %w", DiskFull.New("only %d bytes\xff", 7))
	got, ok := FromConnect(ToConnect(sent))
	if !ok || !errors.Is(got, DiskFull) || !got.Retryable || got.Message != "only 7 bytes\uFFFD" {
		t.Fatalf("got %#v", got)
	}
	if _, ok := FromConnect(errors.New("connection refused")); ok {
		t.Fatal("a transport's error was taken for the broker's")
	}
}
