package connect

import (
	"cmp"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	api "github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/server/internal/auth"
)

// A rule fails unless a caller may send a message.
type rule func(c *auth.Caller, request any) error

// rules has the access rule of each call. A call that is not listed is refused to everyone. Access that cannot be
// decided from the request alone is checked later, as the comments note.
var rules = map[string]rule{
	api.BrokerServiceProduceProcedure:   needs((*auth.Caller).OnSomeTopic, auth.Produce), // Each batch is checked, and fails alone.
	api.BrokerServicePublishProcedure:   onTopic(auth.Produce, (*arusv1.PublishRequest).GetTopic),
	api.BrokerServiceFetchProcedure:     onTopic(auth.Consume, (*arusv1.FetchRequest).GetTopic), // A forced filter applies to the reply.
	api.BrokerServiceConsumeProcedure:   mayOpen,
	api.BrokerServiceSubscribeProcedure: mayOpen,
	api.BrokerServiceControlProcedure:   needs((*auth.Caller).OnSomeTopic, auth.Consume), // The session must be the caller's.
	api.BrokerServiceMetadataProcedure:  on(mayAskMetadata),

	api.BrokerServiceCloseProducersProcedure: on(mayCloseProducers),

	api.AdminServiceCreateTopicProcedure:   onTopic(auth.Admin, (*arusv1.CreateTopicRequest).GetName),
	api.AdminServiceListTopicsProcedure:    needs((*auth.Caller).OnSomeTopic, auth.Any), // The reply lists only the caller's topics.
	api.AdminServiceDescribeTopicProcedure: onTopic(auth.Any, (*arusv1.DescribeTopicRequest).GetName),
	api.AdminServiceUpdateTopicProcedure:   onTopic(auth.Admin, (*arusv1.UpdateTopicRequest).GetName),
	api.AdminServiceDeleteTopicProcedure:   onTopic(auth.Admin, (*arusv1.DeleteTopicRequest).GetName),

	api.AdminServiceCreateGroupProcedure: on(func(c *auth.Caller, r *arusv1.CreateGroupRequest) error {
		return mayBind(c, r.GetName(), r.GetBindings())
	}),
	api.AdminServiceUpdateGroupProcedure: on(func(c *auth.Caller, r *arusv1.UpdateGroupRequest) error {
		return mayBind(c, r.GetName(), r.GetBind())
	}),
	api.AdminServiceListGroupsProcedure:    needs((*auth.Caller).OnSomeGroup, auth.Any),               // The reply lists only the caller's groups.
	api.AdminServiceDescribeGroupProcedure: onGroup(auth.Any, (*arusv1.DescribeGroupRequest).GetName), // Keys and errors need consume.
	api.AdminServiceDeleteGroupProcedure:   onGroup(auth.Admin, (*arusv1.DeleteGroupRequest).GetName),
	api.AdminServiceSeekGroupProcedure:     onGroup(auth.Admin, (*arusv1.SeekGroupRequest).GetName),
	api.AdminServiceRejectRecordProcedure:  onGroup(auth.Admin, (*arusv1.RejectRecordRequest).GetGroup),

	api.AdminServiceListDeadLettersProcedure:    onGroup(auth.Consume, (*arusv1.ListDeadLettersRequest).GetGroup), // The source topics need consume too.
	api.AdminServiceCountDeadLettersProcedure:   on(mayCountDeadLetters),
	api.AdminServiceRedriveDeadLettersProcedure: mayTakeDeadLetters,
	api.AdminServicePurgeDeadLettersProcedure:   mayTakeDeadLetters,

	api.AdminServiceDescribeClusterProcedure: needs((*auth.Caller).OnCluster, auth.Any),
	api.AdminServiceAddBrokerProcedure:       needs((*auth.Caller).OnCluster, auth.Admin),
	api.AdminServiceRemoveBrokerProcedure:    needs((*auth.Caller).OnCluster, auth.Admin),
	api.AdminServiceReplaceBrokerProcedure:   needs((*auth.Caller).OnCluster, auth.Admin),
	api.AdminServiceStopBrokerProcedure:      needs((*auth.Caller).OnCluster, auth.Admin),
	api.AdminServiceRecoverClusterProcedure:  needs((*auth.Caller).OnCluster, auth.Admin),

	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      anyGrant,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": anyGrant,
}

func anyGrant(c *auth.Caller, _ any) error { return c.OnAnything() }

func needs(check func(*auth.Caller, auth.Actions) error, actions auth.Actions) rule {
	return func(c *auth.Caller, _ any) error { return check(c, actions) }
}

func on[Request any](check func(*auth.Caller, *Request) error) rule {
	return func(c *auth.Caller, request any) error { return check(c, request.(*Request)) }
}

func onTopic[Request any](actions auth.Actions, name func(*Request) string) rule {
	return on(func(c *auth.Caller, r *Request) error { return c.OnTopic(actions, name(r)) })
}

func onGroup[Request any](actions auth.Actions, name func(*Request) string) rule {
	return on(func(c *auth.Caller, r *Request) error { return c.OnGroup(actions, name(r)) })
}

func mayAskMetadata(c *auth.Caller, r *arusv1.MetadataRequest) error {
	switch {
	case r.GetForProduce(): // It may create the topic.
		return c.OnTopic(auth.Produce, r.GetTopic())
	case r.GetTopic() != "":
		return c.OnTopic(auth.Any, r.GetTopic())
	}
	return c.OnAnything()
}

// mayOpen checks the topics and the group that a session asks for. The session itself applies forced filters, and
// checks any other topics that its group assigns to it.
func mayOpen(c *auth.Caller, request any) (err error) {
	open := request.(interface{ GetOpen() *arusv1.Open }).GetOpen()
	for _, source := range open.GetRead().GetSources() {
		err = cmp.Or(err, c.OnTopic(auth.Consume, source.GetTopic()))
	}
	if join := open.GetJoin(); join != nil {
		err = c.OnGroup(auth.Consume, join.GetGroup())
		for _, topic := range join.GetTopics() {
			err = cmp.Or(err, c.ReadsAll(topic))
		}
	}
	return cmp.Or(err, c.OnSomeTopic(auth.Consume))
}

// mayBind fails unless the caller administers the group, and may either administer each topic or read all of it. A
// binding needs that because it reveals how many records match, and can make an until-acked topic drop them.
func mayBind(c *auth.Caller, group string, bindings []*arusv1.Binding) error {
	err := c.OnGroup(auth.Admin, group)
	for _, b := range bindings {
		if err == nil && c.OnTopic(auth.Admin, b.GetTopic()) != nil {
			err = c.ReadsAll(b.GetTopic())
		}
	}
	return err
}
