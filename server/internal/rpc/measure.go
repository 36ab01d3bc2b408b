package rpc

import (
	"cmp"
	"errors"
	"net/http"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/server/internal/auth"
)

// screen authenticates and admits a call, and counts one that is turned away by how far it got.
func (p *Parts) screen(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var refusal error = errs.Unauthenticated
		check := func(c *auth.Caller) error {
			err := c.OnAnything()
			refusal = cmp.Or[error](err, errs.Overloaded)
			return err
		}
		p.authenticate(check, p.Limits.admit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			refusal = nil
			next.ServeHTTP(w, r)
		}))).ServeHTTP(w, r)
		if reason, refused := errors.AsType[errs.Reason](refusal); refused {
			p.Meter.CallFailed(reason)
		}
	})
}

// countBatches counts a run of frames that goes to a consumer.
func (p *Parts) countBatches(topic string, run []byte) {
	records := 0
	for f := range batch.Frames(run) {
		records += f.Header().Count
	}
	p.Meter.Delivered(topic, records, len(run))
}

func (p *Parts) countFetched(topic string, reply *arusv1.FetchResponse, span *partitions.Span) {
	switch {
	case span != nil:
		p.Meter.Delivered(topic, int(span.NextOffset-span.BaseOffset), int(span.Size))
	case len(reply.GetRecords()) > 0:
		p.Meter.Delivered(topic, len(reply.GetRecords()), proto.Size(reply))
	default:
		p.countBatches(topic, wire.Batches(reply))
	}
}
