package connect

import (
	"net/http"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/partitions"
)

// refuseAndCount refuses a request, and counts it.
func (p *Parts) refuseAndCount(w http.ResponseWriter, r *http.Request, err error) {
	p.Logger.Debug("a request is refused", "from", r.RemoteAddr, "error", err)
	p.Meter.CallFailed(errs.From(err).Reason)
	refuse(w, r, err)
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
