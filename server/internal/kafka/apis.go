package kafka

import (
	"context"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The bounds on a request's size. Decoding can take many times a request's size, so each kind has the least that will do.
const (
	// smallRequest is for one that has no lists, and for every request before the caller has a grant. A token fits.
	smallRequest = 32 << 10
	// largeRequest is for one that lists topics, partitions or members.
	largeRequest = 4 << 20
	// produceRequest is Kafka's own limit. Such a request is read one batch at a time.
	produceRequest = 100 << 20
)

// An api is one kind of request.
type api struct {
	key                    kmsg.Key
	minVersion, maxVersion int16
	maxBytes               int
	// public means that the request needs no grant.
	public bool
	// serve answers a request. An error closes the connection. It is nil for Produce, which is pipelined.
	serve func(*conn, context.Context, kmsg.Request) (kmsg.Response, error)
}

// handle returns the api that a handler serves. The handler fills in a response that has the request's version and
// Kafka's defaults. It puts Kafka's error codes there, and returns an error only to close the connection.
//
// Its context names the caller. It ends if the client goes or the caller's credentials expire. A handler that waits for
// other clients or for records must also return when the broker's Serving context ends.
func handle[Req kmsg.Request, Res kmsg.Response](minVersion, maxVersion int16, maxBytes int, handler func(*conn, context.Context, Req, Res) error) api {
	var kind Req // Key needs no fields, so it works on a nil pointer.
	return api{
		key: kmsg.Key(kind.Key()), minVersion: minVersion, maxVersion: maxVersion, maxBytes: maxBytes,
		serve: func(c *conn, ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
			res := req.ResponseKind()
			return res, handler(c, ctx, req.(Req), res.(Res))
		},
	}
}

func (a api) asPublic() api {
	a.public = true
	return a
}

// indexAPIs returns every request that is served, by key. Only these are advertised.
func indexAPIs() map[int16]api {
	byKey := map[int16]api{}
	for _, a := range slices.Concat(dataAPIs(), groupAPIs(), shareAPIs(), transactionAPIs(), adminAPIs()) {
		byKey[int16(a.key)] = a
	}
	return byKey
}

func dataAPIs() []api {
	return []api{
		handle(0, 4, smallRequest, (*conn).apiVersions).asPublic(),
		handle(0, 1, smallRequest, (*conn).saslHandshake).asPublic(),
		handle(0, 2, smallRequest, (*conn).saslAuthenticate).asPublic(),
		handle(0, 12, largeRequest, (*conn).metadata),
		handle(0, 1, smallRequest, (*conn).describeCluster),
		handle(0, 4, largeRequest, (*conn).findCoordinator),
		handle(0, 5, smallRequest, (*conn).initProducerID),
		// Versions 0 to 2 are advertised because librdkafka turns compression off without them. Their message formats
		// are refused.
		{key: kmsg.Produce, minVersion: 0, maxVersion: 12, maxBytes: produceRequest},
		handle(4, 12, largeRequest, (*conn).fetch),
		handle(1, 7, largeRequest, (*conn).listOffsets),
		handle(2, 4, largeRequest, (*conn).offsetForLeaderEpoch),
	}
}

// softwareName is the form that Kafka requires of a client's name and version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (c *conn) apiVersions(_ context.Context, req *kmsg.ApiVersionsRequest, res *kmsg.ApiVersionsResponse) error {
	if req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)) {
		res.ErrorCode = kerr.InvalidRequest.Code
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(c.server.apis)) {
		res.ApiKeys = append(res.ApiKeys, c.server.apis[key].versions())
	}
	advertiseFeature(res, "share.version", 1)
	advertiseFeature(res, "transaction.version", 2) // Clients that know it use the flow of KIP-890.
	return nil
}

func advertiseFeature(res *kmsg.ApiVersionsResponse, name string, level int16) {
	res.SupportedFeatures = append(res.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: name, MinVersion: level, MaxVersion: level})
	res.FinalizedFeatures = append(res.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: name, MinVersionLevel: level, MaxVersionLevel: level})
	res.FinalizedFeaturesEpoch = 1 // Clients ignore the features unless they have an epoch.
}

func (a api) versions() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: int16(a.key), MinVersion: a.minVersion, MaxVersion: a.maxVersion}
}

// tooNewAPIVersions answers an ApiVersions request of a later version than this broker's. The answer is in version 0,
// which every client can read, and says which version to ask again with.
func tooNewAPIVersions(a api) kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{a.versions()}}
}
