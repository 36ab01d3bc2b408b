package auth

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/names"
)

// Actions is a set of things that a grant allows. Any action on a topic, a group, a producer or the cluster also allows
// the caller to describe it.
type Actions uint8

// The actions.
const (
	Produce Actions = 1 << iota
	Consume
	Admin
	Monitor // allows describing, and nothing else

	// Any is satisfied by any one action.
	Any = Produce | Consume | Admin | Monitor
)

var actionNames = [...]string{"produce", "consume", "admin", "monitor"}

func (a Actions) String() string { return strings.Join(a.names(), " or ") }

func (a Actions) names() []string {
	var list []string
	for i, name := range actionNames {
		if a&(1<<i) != 0 {
			list = append(list, name)
		}
	}
	return list
}

// A Caller is who a request is from, and what they may do. Where a method takes
// several actions, one of them is enough.
type Caller struct {
	// Name is the principal, such as "token:billing"; empty if the caller gave no credentials.
	Name string

	grants  []grant
	expires time.Time       // zero for never
	rules   context.Context // ends when the rules that gave its grants are replaced; nil for never
	signer  context.Context // ends when the authority of its certificate is removed; nil for never
}

// trusted is the grants of a caller who may do anything.
var trusted = []grant{{actions: Any, topics: scope{"*"}, groups: scope{"*"}, producers: scope{"*"}, cluster: true}}

// A grant is a rule as it applies to one caller.
type grant struct {
	actions                   Actions
	topics, groups, producers scope
	cluster                   bool
	filter                    filter.Any     // of the records that may be consumed; nil for all
	filterSpec                *arusv1.Filter // what filter was compiled from
}

// A scope is a list of patterns. Each is an exact name, or a prefix followed by a star.
type scope []string

func (s scope) has(name string) bool {
	return slices.ContainsFunc(s, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return name == pattern || open && strings.HasPrefix(name, prefix)
	})
}

func (c *Caller) has(actions Actions, covers func(*grant) bool) bool {
	for i := range c.grants {
		if g := &c.grants[i]; g.actions&actions != 0 && covers(g) {
			return true
		}
	}
	return false
}

func (c *Caller) lacks(actions Actions, format string, args ...any) error {
	what := "a grant"
	if actions != Any {
		what = fmt.Sprintf("the %v grant", actions)
	}
	what += " on " + fmt.Sprintf(format, args...)
	if c.Name == "" {
		return errs.Unauthenticated.New("the call needs %s, and has no token or client certificate", what)
	}
	return errs.Forbidden.New("the call needs %s, which %.200q lacks; the broker's access rules give grants", what, c.Name)
}

// Grants returns what the caller may do. The result must not be changed.
func (c *Caller) Grants() []*arusv1.Grant {
	grants := make([]*arusv1.Grant, len(c.grants))
	for i, g := range c.grants {
		grants[i] = &arusv1.Grant{Actions: g.actions.names(), Topics: g.topics, Groups: g.groups, Producers: g.producers, Cluster: g.cluster, Filter: g.filterSpec}
	}
	return grants
}

// OnTopic fails unless the caller is granted one of the actions on a topic. A grant that covers only some of the
// topic's records is enough.
func (c *Caller) OnTopic(actions Actions, name string) error {
	if c.has(actions, func(g *grant) bool { return g.topics.has(name) }) {
		return nil
	}
	return c.lacks(actions, "topic %.249q", name)
}

// OnGroup fails unless the caller is granted one of the actions on a group.
func (c *Caller) OnGroup(actions Actions, name string) error {
	if c.has(actions, func(g *grant) bool { return g.groups.has(name) }) {
		return nil
	}
	return c.lacks(actions, "group %.242q", name)
}

// OnProducer fails unless the caller is granted one of the actions on a producer's name. A grant on the cluster covers every
// name, for the actions that a cluster has. A name that was generated for the caller needs only a produce grant on some topic.
func (c *Caller) OnProducer(actions Actions, name string) error {
	generated := names.IsGeneratedProducer(name)
	switch {
	case generated && actions&Produce != 0 && names.IsGeneratedFor(name, c.Name):
		return c.OnSomeTopic(Produce)
	case c.has(actions&(Admin|Monitor), func(g *grant) bool { return g.cluster || g.producers.has(name) }):
		return nil
	case !generated && c.has(actions, func(g *grant) bool { return g.producers.has(name) }):
		return nil
	}
	return c.lacks(actions, "producer %.249q", name)
}

// OnCluster fails unless the caller is granted one of the actions on the cluster.
func (c *Caller) OnCluster(actions Actions) error {
	if c.has(actions, func(g *grant) bool { return g.cluster }) {
		return nil
	}
	return c.lacks(actions, "the cluster")
}

// OnSomeTopic fails unless the caller is granted one of the actions on at least one topic name or prefix. No such topic
// has to exist.
func (c *Caller) OnSomeTopic(actions Actions) error {
	if c.has(actions, func(g *grant) bool { return len(g.topics) > 0 }) {
		return nil
	}
	return c.lacks(actions, "some topic")
}

// OnSomeGroup is OnSomeTopic for groups.
func (c *Caller) OnSomeGroup(actions Actions) error {
	if c.has(actions, func(g *grant) bool { return len(g.groups) > 0 }) {
		return nil
	}
	return c.lacks(actions, "some group")
}

// OnAnything fails if the caller has no grant.
func (c *Caller) OnAnything() error {
	if len(c.grants) > 0 {
		return nil
	}
	if c.Name == "" {
		return errs.Unauthenticated.New("the call has no token or client certificate")
	}
	return errs.Forbidden.New("%.200q has no grants; the broker's access rules give them", c.Name)
}

// Reads returns a filter for the records of a topic that the caller is allowed to consume, or nil for all of them. It
// fails if the caller has no consume grant on the topic.
func (c *Caller) Reads(topic string) (allowed filter.Any, err error) {
	for _, g := range c.grants {
		if g.actions&Consume != 0 && g.topics.has(topic) {
			if g.filter == nil {
				return nil, nil
			}
			allowed = append(allowed, g.filter...)
		}
	}
	if allowed == nil {
		return filter.Any{}, c.lacks(Consume, "topic %.249q", topic)
	}
	return allowed, nil
}

// ReadsAll fails unless the caller may see every record of a topic. A consumer group's member needs that, because a
// group's members commit for one another.
func (c *Caller) ReadsAll(topic string) error {
	allowed, err := c.Reads(topic)
	if err == nil && allowed != nil {
		return c.lacks(Consume, "all of topic %.249q, and not only on some keys or routes", topic)
	}
	return err
}

// Expires returns when the caller's credentials expire, or the zero time for never.
func (c *Caller) Expires() time.Time { return c.expires }

// Check fails if the caller's credentials have expired, if the authority that signed its certificate is no longer
// trusted, or if the access rules have changed.
func (c *Caller) Check() error {
	switch {
	case !c.expires.IsZero() && !time.Now().Before(c.expires):
		return errExpired
	case c.rules != nil && c.rules.Err() != nil:
		return errRulesChanged
	case c.signer != nil && c.signer.Err() != nil:
		return errSignerRemoved
	}
	return nil
}

// While returns a context that also ends when Check would fail.
func (c *Caller) While(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stops := []func() bool{}
	if !c.expires.IsZero() {
		stops = append(stops, time.AfterFunc(time.Until(c.expires), func() { cancel(errExpired) }).Stop)
	}
	if c.rules != nil {
		stops = append(stops, context.AfterFunc(c.rules, func() { cancel(errRulesChanged) }))
	}
	if c.signer != nil {
		stops = append(stops, context.AfterFunc(c.signer, func() { cancel(errSignerRemoved) }))
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

var (
	errExpired      = errs.TokenExpired.New("the token or client certificate has expired; connect again with a fresh one")
	errRulesChanged = errs.TokenExpired.New("the broker's access rules have changed; connect again")
)

type callerKey struct{}

// With returns a context that carries c as its caller.
func With(ctx context.Context, c *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns the caller that With put in a context, or else a caller with no grants.
func CallerOf(ctx context.Context) *Caller {
	if c, ok := ctx.Value(callerKey{}).(*Caller); ok {
		return c
	}
	return new(Caller)
}
