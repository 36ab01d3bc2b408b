package kafka

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/kafkaconfig"
	"github.com/arusmq/arus/server/internal/auth"
)

// configsCost is about the memory for all of one topic's configs in a response.
const configsCost = 12 << 10

// A resource is something that has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func errNoConfigs(kind kmsg.ConfigResourceType) error {
	return errs.InvalidRequest.New("only topics, groups and brokers have configs here, and not resources of type %d (%v)", int8(kind), kind)
}

func errNullValue(config string) error {
	return errs.InvalidRequest.New("the config %.64q has a null value", config)
}

// clusterRefusal gives a failed access check on the cluster its code.
func clusterRefusal(err error) error {
	if errors.Is(err, errs.Forbidden) || errors.Is(err, errs.Unauthenticated) {
		return as(kerr.ClusterAuthorizationFailed, err)
	}
	return err
}

func (c *conn) describeConfigs(ctx context.Context, req *kmsg.DescribeConfigsRequest, res *kmsg.DescribeConfigsResponse) error {
	if err := c.reserveFor(ctx, min(len(req.Resources), maxAdminItems), configsCost); err != nil {
		return err
	}
	keyOf := func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	results, err := serveItems(ctx, c, req.Resources, keyOf, func(ctx context.Context, r kmsg.DescribeConfigsRequestResource) ([]kafkaconfig.Entry, error) {
		return c.configsOf(ctx, keyOf(r))
	})
	codes := transientAs(kerr.RequestTimedOut)
	for _, r := range results {
		described := kmsg.DescribeConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName}
		described.ErrorCode, described.ErrorMessage = c.refusal(codes, r.err)
		for _, e := range r.value {
			if len(r.item.ConfigNames) == 0 || slices.Contains(r.item.ConfigNames, e.Name) {
				described.Configs = append(described.Configs, describeConfig(req, r.item.ResourceType, e))
			}
		}
		res.Resources = append(res.Resources, described)
	}
	return err
}

func (c *conn) configsOf(ctx context.Context, r resource) ([]kafkaconfig.Entry, error) {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		route, err := c.server.Broker.Route(ctx, r.name)
		if err != nil {
			return nil, err
		}
		return kafkaconfig.Describe(route.Topic), nil
	case kmsg.ConfigResourceTypeBroker:
		return c.brokerConfigs(ctx, r.name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.groupConfigs(ctx, r.name)
	}
	return nil, errNoConfigs(r.kind)
}

func describeConfig(req *kmsg.DescribeConfigsRequest, kind kmsg.ConfigResourceType, e kafkaconfig.Entry) kmsg.DescribeConfigsResponseResourceConfig {
	config := kmsg.DescribeConfigsResponseResourceConfig{
		Name: e.Name, Value: &e.Value, ReadOnly: e.ReadOnly, IsDefault: !e.Set, Source: topicSource(e), ConfigType: kmsg.ConfigType(e.Type),
	}
	if kind == kmsg.ConfigResourceTypeBroker && e.Set {
		config.Source = kmsg.ConfigSourceStaticBrokerConfig
	}
	if kind == kmsg.ConfigResourceTypeGroupConfig && e.Set {
		config.Source = kmsg.ConfigSourceGroupConfig
	}
	if req.IncludeDocumentation {
		config.Documentation = &e.Doc
	}
	if !req.IncludeSynonyms {
		return config
	}
	// The synonyms are the values that the config has from each source, the one in force first.
	type synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
	if e.Set {
		config.ConfigSynonyms = append(config.ConfigSynonyms, synonym{Name: e.Name, Value: &e.Value, Source: config.Source})
	}
	config.ConfigSynonyms = append(config.ConfigSynonyms, synonym{Name: e.Name, Value: &e.Default, Source: kmsg.ConfigSourceDefaultConfig})
	return config
}

func topicSource(e kafkaconfig.Entry) kmsg.ConfigSource {
	if e.Set {
		return kmsg.ConfigSourceDynamicTopicConfig
	}
	return kmsg.ConfigSourceDefaultConfig
}

// brokerConfigs returns the configs of the broker with a node id. An empty id stands for the configs that were set for
// all brokers while they run, of which there are none.
func (c *conn) brokerConfigs(ctx context.Context, id string) ([]kafkaconfig.Entry, error) {
	settings, err := c.server.Broker.Settings(ctx)
	if err != nil || id == "" {
		return nil, clusterRefusal(err)
	}
	node, err := strconv.ParseUint(id, 10, 64)
	if err != nil || !slices.Contains(settings.Brokers, node) {
		return nil, errs.InvalidRequest.New("there is no broker %.32q; the cluster's brokers are %v", id, settings.Brokers)
	}
	b := kafkaconfig.Broker{NodeID: node, TopicDefaults: settings.TopicDefaults}
	if node == settings.NodeID { // Behind a load balancer, a client may ask one broker about another.
		b.AutoCreateTopics = &settings.AutoCreateTopics
	}
	return b.Describe(), nil
}

// An alteration is a change to one resource's configs, from either kind of request.
type alteration struct {
	resource
	configs []kmsg.IncrementalAlterConfigsRequestResourceConfig
	replace bool
}

// alterConfigs serves the older request, which replaces all of a resource's configs.
func (c *conn) alterConfigs(ctx context.Context, req *kmsg.AlterConfigsRequest, res *kmsg.AlterConfigsResponse) error {
	var alterations []alteration
	for _, r := range req.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true}
		for _, config := range r.Configs {
			a.configs = append(a.configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: config.Name, Value: config.Value})
		}
		alterations = append(alterations, a)
	}
	results, err := c.alterAll(ctx, alterations, req.ValidateOnly)
	for _, r := range results {
		res.Resources = append(res.Resources, kmsg.AlterConfigsResponseResource(r))
	}
	return err
}

func (c *conn) incrementalAlterConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest, res *kmsg.IncrementalAlterConfigsResponse) (err error) {
	var alterations []alteration
	for _, r := range req.Resources {
		alterations = append(alterations, alteration{resource: resource{r.ResourceType, r.ResourceName}, configs: r.Configs})
	}
	res.Resources, err = c.alterAll(ctx, alterations, req.ValidateOnly)
	return err
}

func (c *conn) alterAll(ctx context.Context, all []alteration, dryRun bool) (altered []kmsg.IncrementalAlterConfigsResponseResource, err error) {
	keyOf := func(a alteration) resource { return a.resource }
	results, err := serveItems(ctx, c, all, keyOf, func(ctx context.Context, a alteration) (*arusv1.Topic, error) {
		return c.alter(ctx, a, dryRun)
	})
	codes := controllerCodes(ctx, results)
	for _, r := range results {
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.item.kind, ResourceName: r.item.name}
		result.ErrorCode, result.ErrorMessage = c.refusal(codes, r.err)
		altered = append(altered, result)
	}
	return altered, err
}

func (c *conn) alter(ctx context.Context, a alteration, dryRun bool) (*arusv1.Topic, error) {
	if a.kind == kmsg.ConfigResourceTypeBroker {
		if err := auth.CallerOf(ctx).OnCluster(auth.Admin); err != nil {
			return nil, clusterRefusal(err)
		}
		return nil, errs.InvalidRequest.New("a broker's configs cannot change while it runs; they come from the flags of `arus serve`")
	}
	if a.kind == kmsg.ConfigResourceTypeGroupConfig {
		return nil, c.alterGroupConfigs(ctx, a, dryRun)
	}
	if a.kind != kmsg.ConfigResourceTypeTopic {
		return nil, errNoConfigs(a.kind)
	}
	topic, err := c.topicToChange(ctx, a.name)
	if err != nil {
		return nil, err
	}
	change, err := a.change()
	if err != nil {
		return nil, err
	}
	topic, err = c.server.Broker.UpdateTopic(ctx, cluster.TopicChange{Name: a.name, ID: topic.GetId(), KafkaConfigs: change, DryRun: dryRun})
	return topic, invalidAs(kerr.InvalidConfig, err)
}

// change checks the form of an alteration. The controller checks its names and values.
func (a alteration) change() (kafkaconfig.Change, error) {
	change := kafkaconfig.Change{Replace: a.replace}
	named := map[string]bool{}
	for _, config := range a.configs {
		edit := kafkaconfig.Edit{Op: kafkaconfig.Op(config.Op), Name: config.Name}
		switch {
		case named[edit.Name]:
			return change, errs.InvalidRequest.New("the config %.64q is named more than once", edit.Name)
		case edit.Op < kafkaconfig.Set || edit.Op > kafkaconfig.Subtract:
			return change, errs.InvalidRequest.New("the operation %d on the config %.64q is unknown", edit.Op, edit.Name)
		case config.Value != nil:
			edit.Value = *config.Value
		case edit.Op != kafkaconfig.Delete:
			return change, errNullValue(edit.Name)
		}
		named[edit.Name] = true
		change.Edits = append(change.Edits, edit)
	}
	return change, nil
}
