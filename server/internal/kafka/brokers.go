package kafka

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
)

// An endpoint is a broker as Kafka's clients know it.
type endpoint struct {
	id   int32
	host string
	port int32
}

// A clusterView is the cluster as one client is told of it.
//
// Any broker serves any request, by forwarding it. So where a leader, the controller or the coordinator is unknown or has
// no address to give, another broker stands in for it.
type clusterView struct {
	cluster.Locations
	clusterID string
	brokers   []endpoint // never empty
	standIn   endpoint
}

// viewCluster returns the brokers that the client may use, and where the partitions of some topics are.
func (c *conn) viewCluster(ctx context.Context, topics []*arusv1.Topic) (clusterView, error) {
	info, err := c.server.Broker.Info(ctx)
	if err != nil {
		return clusterView{}, err
	}
	locations, err := c.server.Broker.Locate(ctx, topics)
	if err != nil {
		return clusterView{}, err
	}
	v := clusterView{Locations: locations, clusterID: info.ClusterID}
	for _, b := range locations.Brokers {
		if b.GetNodeId() != info.NodeID {
			v.brokers = append(v.brokers, newEndpoint(b.GetNodeId(), b.GetAddress()))
		}
	}
	if len(v.brokers) > 0 && c.server.Broker.NotReady() != "" { // Send the client to the others.
		v.standIn = v.brokers[0]
		return v, nil
	}
	v.standIn = newEndpoint(info.NodeID, cmp.Or(c.server.Address, c.socket.LocalAddr().String()))
	v.brokers = append(v.brokers, v.standIn)
	slices.SortFunc(v.brokers, func(a, b endpoint) int { return cmp.Compare(a.id, b.id) })
	return v, nil
}

// newEndpoint takes an address that has been checked.
func newEndpoint(node uint64, address string) endpoint {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 16)
	return endpoint{id: int32(node), host: host, port: int32(number)}
}

// reach returns the broker that a client should use for the one with this node id.
func (v clusterView) reach(node uint64) endpoint {
	for _, b := range v.brokers {
		if uint64(b.id) == node {
			return b
		}
	}
	return v.standIn
}

// standsForCoordinator reports whether the client takes this broker for the coordinator.
func (v clusterView) standsForCoordinator() bool {
	coordinator := v.reach(v.Coordinator)
	return coordinator.host == v.standIn.host && coordinator.port == v.standIn.port
}

func (c *conn) describeCluster(ctx context.Context, req *kmsg.DescribeClusterRequest, res *kmsg.DescribeClusterResponse) error {
	const brokerEndpoints, controllerEndpoints = 1, 2 // KRaft's controllers have no port of their own here.
	if req.Version >= 1 && req.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if req.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		res.ErrorCode, res.ErrorMessage = c.refusal(nil, as(code, errs.InvalidRequest.New("this is a broker's port")))
		return nil
	}
	v, err := c.viewCluster(ctx, nil)
	if err != nil {
		return err
	}
	res.ClusterID, res.ControllerID = v.clusterID, v.reach(v.Controller).id
	for _, b := range v.brokers {
		res.Brokers = append(res.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.id, Host: b.host, Port: b.port})
	}
	if req.IncludeClusterAuthorizedOperations {
		res.ClusterAuthorizedOperations = clusterOperations(auth.CallerOf(ctx))
	}
	return nil
}

var coordinatorCodes = errorCodes{errs.Forbidden: kerr.GroupAuthorizationFailed, errs.Unauthenticated: kerr.GroupAuthorizationFailed}

func (c *conn) findCoordinator(ctx context.Context, req *kmsg.FindCoordinatorRequest, res *kmsg.FindCoordinatorResponse) error {
	v, err := c.viewCluster(ctx, nil)
	if err != nil {
		return err
	}
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		found.ErrorCode, found.ErrorMessage = c.refusal(coordinatorCodes, mayFindCoordinator(ctx, req, key))
		if found.ErrorCode == 0 {
			at := v.reach(v.Coordinator)
			found.NodeID, found.Host, found.Port = at.id, at.host, at.port
		}
		return found
	}
	if req.Version < 4 {
		found := find(req.CoordinatorKey)
		res.ErrorCode, res.ErrorMessage = found.ErrorCode, found.ErrorMessage
		res.NodeID, res.Host, res.Port = found.NodeID, found.Host, found.Port
	}
	for _, key := range req.CoordinatorKeys {
		res.Coordinators = append(res.Coordinators, find(key))
	}
	return nil
}

func mayFindCoordinator(ctx context.Context, req *kmsg.FindCoordinatorRequest, key string) error {
	const ofGroup, ofTransaction = 0, 1
	switch req.CoordinatorType {
	case ofGroup:
		return auth.CallerOf(ctx).OnGroup(auth.Any, groupName(key))
	case ofTransaction:
		if err := auth.CallerOf(ctx).OnProducer(auth.Any, producerName(key)); err != nil {
			return as(kerr.TransactionalIDAuthorizationFailed, err)
		}
		return nil
	}
	return errs.InvalidRequest.New("this broker has no coordinator of type %d", req.CoordinatorType)
}
