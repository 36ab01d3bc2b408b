package load

import (
	"context"

	arus "github.com/arusmq/arus/clients/go"
)

// Arus is the Go client's producer as a Producer.
type Arus struct{ *arus.Producer }

// Send implements Producer.
func (p Arus) Send(ctx context.Context, key, value []byte, done func(error)) error {
	var callback arus.Callback
	if done != nil {
		callback = func(_ arus.Receipt, err error) { done(err) }
	}
	return p.Producer.Send(ctx, &arus.Record{Key: key, Value: value}, callback)
}
