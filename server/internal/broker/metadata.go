package broker

import (
	"context"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/server/internal/auth"
)

// Info is what a client needs to know of the broker and its cluster.
type Info struct {
	NodeID    uint64
	ClusterID string
	// Level is the cluster's feature level.
	Level feature.Level
	// Brokers are those that advertise an address.
	Brokers []*arusv1.BrokerAddress
}

// Info describes the broker and its cluster, to a caller with any grant.
func (b *Broker) Info(ctx context.Context) (Info, error) {
	if err := auth.CallerOf(ctx).OnAnything(); err != nil {
		return Info{}, err
	}
	return Info{NodeID: b.node.ID(), ClusterID: b.node.ClusterID(), Level: b.node.Level(), Brokers: b.node.Addresses()}, nil
}

// A Route is a topic, and where to send its batches.
type Route struct {
	Topic *arusv1.Topic
	// Leaders has the node id of each partition's leader as far as this broker knows, or 0. It is only a hint, because
	// any broker takes any batch.
	Leaders []uint64
}

// Route returns the route of a topic that the caller has any grant on.
func (b *Broker) Route(ctx context.Context, topic string) (Route, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Any, topic); err != nil {
		return Route{}, err
	}
	found, err := b.node.Topic(ctx, topic, "")
	return b.routeOf(found), err
}

// RouteToProduce is Route for a caller who is about to produce. It may create the topic.
func (b *Broker) RouteToProduce(ctx context.Context, topic string) (Route, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, topic); err != nil {
		return Route{}, err
	}
	found, err := b.writableTopic(ctx, topic, "")
	return b.routeOf(found), err
}

func (b *Broker) routeOf(topic *arusv1.Topic) Route {
	route := Route{Topic: topic, Leaders: make([]uint64, topic.GetConfig().GetPartitions())}
	for i := range route.Leaders {
		route.Leaders[i] = b.node.Leader(topic.GetId(), int32(i))
	}
	return route
}

// Locate returns the brokers that take Kafka's clients, and where the partitions of some topics are. The caller needs a
// grant on each topic.
func (b *Broker) Locate(ctx context.Context, topics []*arusv1.Topic) (cluster.Locations, error) {
	if err := b.AdmitKafka(ctx); err != nil {
		return cluster.Locations{}, err
	}
	for _, topic := range topics {
		if err := auth.CallerOf(ctx).OnTopic(auth.Any, topic.GetName()); err != nil {
			return cluster.Locations{}, err
		}
	}
	return b.node.Locate(ctx, topics), ctx.Err()
}

// AdmitKafka fails unless the caller has some grant, and every broker of the cluster can store and serve what Kafka's
// clients write.
func (b *Broker) AdmitKafka(ctx context.Context) error {
	if err := auth.CallerOf(ctx).OnAnything(); err != nil {
		return err
	}
	return b.node.Require(feature.Release2, "Kafka's protocol")
}
