package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/topicconfig"
)

func (a *app) topicCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "topic", Short: "Create, show, change and delete topics, and remove their records"}
	cmd.AddCommand(a.topicCreate(), a.topicList(), a.topicDescribe(), a.topicUpdate(), a.topicCompact(), a.topicTrim(), a.topicErase(), a.topicDelete())
	return cmd
}

var partitioners = map[string]arusv1.Partitioner{
	"murmur2":       arusv1.Partitioner_PARTITIONER_MURMUR2,
	"java-hashcode": arusv1.Partitioner_PARTITIONER_JAVA_HASHCODE,
}

// topicFlags declares the flags for a topic's settings. The returned function gives only the settings that the user
// gave, so that the broker applies its own defaults.
func topicFlags(cmd *cobra.Command) (config func() *arusv1.TopicConfig) {
	var (
		flags          = cmd.Flags()
		partitions     = flagval.New("N", "", flagval.AtLeast[int32](1))
		replicas       = flagval.New("N", "", flagval.AtLeast[int32](1))
		retention      = flagval.New("AGE", "", parseRetention)
		retentionBytes = flagval.New("SIZE", "", flagval.Size[int64])
		segmentBytes   = flagval.New("SIZE", "", flagval.Size[int64])
		maxRecordBytes = flagval.New("SIZE", "", flagval.Size[int32])
		tombstoneAge   = flagval.New("AGE", "", flagval.Duration)
		compact        = switchFlag(cmd, "compact", "keep only the last record of each key; for ever, unless --retention is given too (false at first)")
		partitioner    = choiceFlag(cmd, flags, "partitioner", "", "how keys map to partitions, fixed at creation (murmur2 at first)", "murmur2", "java-hashcode")
	)
	flags.Var(partitions, "partitions", "the number of partitions, which can only grow (1 at first)")
	flags.Var(replicas, "replicas", "copies of each partition, at most one for each broker (at first 3, or as many as there are brokers)")
	flags.Var(retention, "retention", "how long records are kept, or forever, or until-acked by its groups (7d at first)")
	flags.Var(retentionBytes, "retention-bytes", "the size above which a partition drops its oldest records, or if until-acked refuses more; 0 for no limit (0 at first)")
	flags.Var(segmentBytes, "segment-bytes", "the largest size of a partition's files (1GiB at first)")
	flags.Var(maxRecordBytes, "max-record-bytes", "the largest record, up to 16MiB (1MiB at first)")
	flags.Var(tombstoneAge, "tombstone-retention", "how long a compacted topic keeps a record with no value, which deletes its key (1d at first)")
	completeWords(cmd, "retention", "7d", "forever", "until-acked")

	return func() *arusv1.TopicConfig {
		config := &arusv1.TopicConfig{
			Partitions:     partitions.Given(),
			Replicas:       replicas.Given(),
			Retention:      retention.Get(),
			RetentionBytes: retentionBytes.Given(),
			SegmentBytes:   segmentBytes.Given(),
			MaxRecordBytes: maxRecordBytes.Given(),
			Compact:        compact.Given(),
		}
		if age := tombstoneAge.Given(); age != nil {
			config.TombstoneRetention = durationpb.New(*age)
		}
		if name := partitioner.Given(); name != nil {
			config.Partitioner = partitioners[*name].Enum()
		}
		return config
	}
}

func parseRetention(s string) (*arusv1.Retention, error) {
	switch input.Words(s) {
	case "forever":
		return &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}, nil
	case "until-acked":
		return &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}, nil
	}
	age, err := flagval.PositiveDuration(s)
	if flagval.IsAmbiguousUnit(err) {
		return nil, err
	}
	if err != nil {
		return nil, errors.New("use an age such as 12h or 7d, forever or until-acked")
	}
	return &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(age)}}, nil
}

func (a *app) topicCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a topic",
		Example: `  arus topic create orders --partitions 8
  arus topic create audit --retention forever --retention-bytes 10GiB
  arus topic create jobs --retention until-acked
  arus topic create prices --compact`,
		Args: arguments("NAME"),
	}
	config := topicFlags(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		done := a.working("Creating " + name)
		topic, err := admin.CreateTopic(ctx, name, config())
		done()
		if err != nil {
			return err
		}
		return a.report(topicObjectOf(topic), "Created topic %s with %s.", name, ui.Count(topic.GetConfig().GetPartitions(), "partition"))
	})
	return cmd
}

func (a *app) topicList() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List topics",
		Example: "  arus topic list --all",
		Args:    arguments(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, _ string) error {
			return topicListing.print(a, func(yield func(*arusv1.Topic, error) bool) {
				for topic, err := range admin.ListTopics(ctx) {
					if (all || !names.Reserved(topic.GetName())) && !yield(topic, err) {
						return
					}
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "include the groups' own topics, _dlq.* and _retry.*")
	return cmd
}

func (a *app) topicDescribe() *cobra.Command {
	return &cobra.Command{
		Use:               "describe NAME",
		Short:             "Show a topic's settings, its partitions and the groups that hold it back",
		Example:           "  arus topic describe orders",
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneTopic(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			topic, err := admin.DescribeTopic(ctx, name)
			if err != nil {
				return err
			}
			return a.printTopic(topic)
		}),
	}
}

func (a *app) topicUpdate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a topic's settings, or add partitions",
		Long: `Change the settings that are given, and leave the others as they are.
It asks before it shortens retention, makes it until-acked, adds partitions or
turns compaction on. A compacted topic cannot gain partitions.
With --replicas it waits until the copies are made or dropped.`,
		Example: `  arus topic update orders --retention 30d
  arus topic update orders --partitions 16 --yes
  arus topic update orders --replicas 3`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneTopic(),
	}
	config, noWait := topicFlags(cmd), noWaitFlag(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		change := config()
		if proto.Size(change) == 0 {
			return usagef("there is nothing to change; give a setting such as --retention")
		}
		current, err := admin.DescribeTopic(ctx, name)
		if err != nil {
			return err
		}
		topic := current.GetTopic()
		if err := a.confirmUpdate(ctx, admin, current, change); err != nil {
			return err
		}
		if change.Replicas == nil || *noWait {
			topic, err = updateTopic(ctx, admin, topic, change)
		} else {
			topic, err = a.updateAndAwaitReplicas(ctx, admin, topic, change)
		}
		if err != nil {
			return err
		}
		return a.report(topicObjectOf(topic), "Updated topic %s.", name)
	})
	return cmd
}

// confirmUpdate asks before a change that cannot be undone.
func (a *app) confirmUpdate(ctx context.Context, admin *arus.Admin, described *arusv1.DescribeTopicResponse, change *arusv1.TopicConfig) error {
	topic := described.GetTopic()
	current := topic.GetConfig()
	if err := topicconfig.CheckGrowth(current, change); err != nil { // The broker would refuse it, so there is nothing to ask.
		return err
	}
	risks, err := a.compactionRisks(ctx, admin, topic, change)
	if err != nil {
		return err
	}
	risks = append(risks, risksOf(current, change)...)
	if scheduled := countScheduled(described.GetPartitions()); scheduled > 0 && change.GetPartitions() > current.GetPartitions() {
		risks = append(risks, fmt.Sprintf("It has %s. Each stays in its partition, so it is not ordered with later records of a key that moves.",
			ui.Count(scheduled, "scheduled record")))
	}
	return a.confirmRisks("Update topic "+topic.GetName()+"?", risks)
}

// updateTopic changes a topic by its id, so that it cannot change a newer topic of the same name by mistake. If some
// broker is too old to check an id, it uses the name alone.
func updateTopic(ctx context.Context, admin *arus.Admin, topic *arusv1.Topic, change *arusv1.TopicConfig) (*arusv1.Topic, error) {
	updated, err := admin.UpdateTopicWithID(ctx, topic.GetName(), topic.GetId(), change)
	if errors.Is(err, arus.ErrUpgradeRequired) {
		return admin.UpdateTopic(ctx, topic.GetName(), change)
	}
	return updated, err
}

func (a *app) updateAndAwaitReplicas(ctx context.Context, admin *arus.Admin, current *arusv1.Topic, change *arusv1.TopicConfig) (*arusv1.Topic, error) {
	name := current.GetName()
	watch, err := a.watchCluster(ctx, admin)
	topicOnly := isDenied(err) // The update needs no permission on the cluster, so go on without watching the cluster.
	if err != nil && !topicOnly {
		return nil, err
	}
	topic, err := updateTopic(ctx, admin, current, change)
	if err != nil {
		return nil, err
	}
	want := int(change.GetReplicas())
	unfinished := func(p *arusv1.PartitionStatus) bool {
		return len(p.GetReplicas()) != want || len(p.GetLeaving()) > 0 || len(p.GetInSync()) < want
	}
	begun := fmt.Sprintf("Moving topic %s to %s.", name, ui.Count(want, "replica"))
	moved := func(ctx context.Context, admin *arus.Admin) (bool, error) {
		now, err := admin.DescribeTopic(ctx, name)
		return err == nil && !slices.ContainsFunc(now.GetPartitions(), unfinished), err
	}
	if topicOnly {
		return topic, a.awaitUnwatched(ctx, begun, func(ctx context.Context) (bool, error) { return moved(ctx, admin) })
	}
	return topic, watch.await(ctx, begun, func(ctx context.Context, admin *arus.Admin, cluster *clusterView) (bool, error) {
		if !atRest(cluster) {
			return false, nil
		}
		return moved(ctx, admin)
	})
}

// risksOf says what a change to a topic would do that cannot be undone.
func risksOf(current, change *arusv1.TopicConfig) (risks []string) {
	if from, to := current.GetPartitions(), change.GetPartitions(); to > from {
		risks = append(risks, fmt.Sprintf("The topic goes from %d to %d partitions for good. "+
			"Keys move. Arus's groups keep each key's order, by finishing the earlier records first; readers and Kafka's clients do not.", from, to))
	}
	if from, to := current.GetRetention().GetAge(), change.GetRetention().GetAge(); to != nil && (from == nil || to.AsDuration() < from.AsDuration()) {
		risks = append(risks, fmt.Sprintf("Records older than %s will be deleted, read or not, unless a retaining queue has yet to settle them. "+
			"Retention is now %s.",
			flagval.FormatDuration(to.AsDuration()), retentionText(current)))
	}
	if change.GetRetention().GetUntilAcked() && !current.GetRetention().GetUntilAcked() {
		risks = append(risks, fmt.Sprintf("Records that the topic's retaining groups have all settled or passed over will be deleted, "+
			"whatever their age and whoever else reads them. Retention is now %s.", retentionText(current)))
	}
	after := &arusv1.TopicConfig{
		Retention:      cmp.Or(change.GetRetention(), current.GetRetention()),
		RetentionBytes: cmp.Or(change.RetentionBytes, current.RetentionBytes),
	}
	if from, to := deletesAbove(current), deletesAbove(after); to != 0 && (from == 0 || to < from) {
		risks = append(risks, fmt.Sprintf("A partition over %s will delete its oldest records, read or not.", ui.Bytes(to)))
	}
	return risks
}

// deletesAbove returns the size at which a partition deletes records, or 0 if there is none.
func deletesAbove(config *arusv1.TopicConfig) int64 {
	if config.GetRetention().GetUntilAcked() {
		return 0 // An until-acked topic refuses new records instead.
	}
	return config.GetRetentionBytes()
}

func (a *app) topicDelete() *cobra.Command {
	return &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a topic, its records and every group's offsets in it",
		Example:           "  arus topic delete orders --yes",
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneTopic(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
			var previewedID string // It stays empty with --yes.
			if err := a.confirm("Delete topic "+name+"?", func(w io.Writer) error {
				described, err := admin.DescribeTopic(ctx, name)
				if err != nil {
					return err
				}
				previewedID = described.GetTopic().GetId()
				return previewTopicDelete(w, described.GetTopic(), described.GetPartitions())
			}); err != nil {
				return err
			}
			if err := deleteTopic(ctx, admin, name, previewedID); err != nil {
				return err
			}
			return a.report(deleted{name, true}, "Deleted topic %s.", name)
		}),
	}
}

type deleted struct {
	Name    string `json:"name"`
	Deleted bool   `json:"deleted"`
}

// deleteTopic deletes the topic that has this id. It uses the name alone if the id is empty, or if some broker is too
// old to check an id.
func deleteTopic(ctx context.Context, admin *arus.Admin, name, id string) error {
	if id != "" {
		err := admin.DeleteTopicWithID(ctx, name, id)
		if !errors.Is(err, arus.ErrUpgradeRequired) {
			return err
		}
	}
	return admin.DeleteTopic(ctx, name)
}

func previewTopicDelete(w io.Writer, topic *arusv1.Topic, partitions []*arusv1.PartitionStatus) error {
	var records, bytes int64
	for _, p := range partitions {
		records += p.GetEndOffset() - p.GetStartOffset()
		bytes += p.GetBytes()
	}
	offline := countOffline(partitions)
	var parts []string
	if online := len(partitions) - offline; online > 0 {
		parts = append(parts, fmt.Sprintf("%s (%s) in %s", recordsInOffsets(records, topic.GetMayHaveHoles()), ui.Bytes(bytes), ui.Count(online, "partition")))
	}
	if scheduled := countScheduled(partitions); scheduled > 0 {
		parts = append(parts, ui.Count(scheduled, "scheduled record"))
	}
	if offline > 0 {
		parts = append(parts, "an unknown number of records in "+ui.Count(offline, "offline partition"))
	}
	_, err := fmt.Fprintf(w, "This deletes %s, and every group's offsets in them.\n"+
		"Groups stay bound, and read the next topic of this name from its start.\n", strings.Join(parts, ", "))
	return err
}
