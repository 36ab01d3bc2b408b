package broker

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/arusmq/arus/internal/errs"
)

// The broker here has no parts, so an operation that did anything before its access check would panic.
func TestEveryOperationChecksItsCallerFirst(t *testing.T) {
	b := reflect.ValueOf(new(Broker))
	operations := 0
	for method, operation := range b.Methods() {
		signature := operation.Type()
		if signature.NumIn() == 0 || signature.In(0) != reflect.TypeFor[context.Context]() {
			continue
		}
		operations++
		args := []reflect.Value{reflect.ValueOf(t.Context())} // It names no caller.
		for i := 1; i < signature.NumIn(); i++ {
			args = append(args, reflect.Zero(signature.In(i)))
		}
		results := operation.Call(args)
		err, _ := reflect.TypeAssert[error](results[len(results)-1])
		if !errors.Is(err, errs.Unauthenticated) {
			t.Errorf("%s: got %v, want %v", method.Name, err, errs.Unauthenticated)
		}
	}
	// Only Serving and NotReady need no caller.
	if want := b.NumMethod() - 2; operations != want {
		t.Errorf("%d methods take a context, want %d", operations, want)
	}
}
