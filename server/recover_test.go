package server_test

import (
	"context"
	"slices"
	"testing"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// A busyProducer is a GroupReconciler that lets a producer try before each step, as one that keeps running may.
type busyProducer struct {
	cluster.GroupReconciler
	produce func()
}

func (p busyProducer) ReconcileAhead(ctx context.Context, ends map[string]int64) error {
	p.produce()
	return p.GroupReconciler.ReconcileAhead(ctx, ends)
}

func (p busyProducer) Reconcile(ctx context.Context) error {
	p.produce()
	return p.GroupReconciler.Reconcile(ctx)
}

func TestAGroupSkipsNothingThatIsProducedDuringARecovery(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	survivor := brokers[0]
	survivor.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))})
	lost := int32(slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return survivor.partition("t", i).GetLeader() != 1 }))
	survivor.put("t", lost, "old 0", "old 1")
	survivor.bound("g", streamMode, &arusv1.Binding{Topic: "t", Start: theEnd})
	survivor.eventually("the survivor has the group", func() bool { return survivor.hasKeysUnder("group", "g") })
	brokers[1].crash()
	brokers[2].crash()
	survivor.eventually("they are missed", survivor.server.Node().CutOff)

	produce := func() { _, _ = survivor.publish("t", lost, numbered(1, 0, "new 0", "new 1")) } // It fails while the partition is offline.
	reconciler := busyProducer{survivor.server.Groups(), produce}
	must(survivor.server.Node().Admin().RecoverCluster(survivor.ctx, &arusv1.RecoverClusterRequest{Lost: []uint64{2, 3}}, reconciler))(t)
	must(survivor.publish("t", lost, numbered(1, 0, "new 0", "new 1")))(t)
	survivor.put("t", lost, "new 2")
	equal(t, "delivered first", survivor.join(member("g", "m")).take(1)[0], "new 0")
}

func (b *broker) hasKeysUnder(parts ...string) bool {
	return len(must(stored.Dump(b.server.Node().State(), stored.Key(parts...)))(b.t)) > 0
}
