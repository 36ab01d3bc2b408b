package auth

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/filter"
)

// anyone stands for every caller, even one with no credentials.
const anyone = "anyone"

// A rule is one of the file's grants.
type rule struct {
	To      scope
	Claims  map[string]string
	Allow   []string
	Topics  scope
	Groups  scope
	Cluster bool
	Key     *string
	Route   *string

	actions Actions
}

var (
	namePattern = regexp.MustCompile(`^([a-zA-Z0-9._-]+\*?|\*)$`)
	placeholder = regexp.MustCompile(`\{[^{}]+\}`)
)

// check refuses whatever would not do as it seems to. kinds are those of the principals that there can be.
func (r *rule) check(kinds []string) error {
	for _, name := range r.Allow {
		i := slices.Index(actionNames[:], name)
		if i < 0 {
			return fmt.Errorf("it allows %.64q, which is not produce, consume, admin or monitor", name)
		}
		r.actions |= 1 << i
	}
	for _, to := range r.To {
		if kind, name, _ := strings.Cut(to, ":"); to != anyone && (name == "" || !slices.Contains(kinds, kind) || strings.Contains(name[:len(name)-1], "*")) {
			return fmt.Errorf("each of its to must be anyone, or one of %s, a colon and a name, which may end in *", strings.Join(kinds, ", ")) // It may be a token.
		}
	}
	for _, name := range slices.Concat(r.Topics, r.Groups) {
		if !namePattern.MatchString(name) {
			return fmt.Errorf("%.64q is neither a name nor a prefix that ends in *", name)
		}
	}
	switch filtered := r.Key != nil || r.Route != nil; {
	case len(r.To) == 0 || r.actions == 0 || len(r.Topics)+len(r.Groups) == 0 && !r.Cluster:
		return errors.New("it needs to, allow, and one of topics, groups and cluster")
	case r.Cluster && r.actions&(Admin|Monitor) == 0:
		return errors.New("on the cluster it can allow only admin or monitor")
	case filtered && (r.actions != Consume || len(r.Groups) > 0):
		return errors.New("a key or a route limits only readers, so it must allow consume alone, and name no group")
	}
	_, err := r.filter(func(string) string { return "x" })
	return err
}

// grantTo returns what the rule gives an identity, if anything.
func (r *rule) grantTo(id identity) (grant, bool) {
	if !slices.Contains(r.To, anyone) && (id.kind == "" || !r.To.has(id.principal())) {
		return grant{}, false
	}
	for name, want := range r.Claims {
		if !holds(id.claim(name), want) {
			return grant{}, false
		}
	}
	allowed, err := r.filter(func(name string) string {
		text, _ := id.claim(name).(string)
		return text
	})
	return grant{actions: r.actions, topics: r.Topics, groups: r.Groups, cluster: r.Cluster, filter: allowed}, err == nil
}

// claim returns a JWT's claim, which dots may lead into. Whatever the credentials, "principal" is the name that they prove.
func (id identity) claim(name string) any {
	if name == "principal" {
		return id.name
	}
	if value, ok := id.claims[name]; ok { // Some issuers name claims by URLs.
		return value
	}
	var value any = id.claims
	for part := range strings.SplitSeq(name, ".") {
		object, _ := value.(map[string]any)
		value = object[part]
	}
	return value
}

// holds reports whether a claim is a value, or a list that has it.
func holds(claim any, want string) bool {
	switch claim := claim.(type) {
	case []any:
		return slices.Contains(claim, any(want))
	case string, bool:
		return fmt.Sprint(claim) == want
	}
	return false
}

// filter returns the records that the rule lets a caller see, with their claims filled in.
// A claim must not be able to widen a pattern, so in a route it has to be one plain word.
func (r *rule) filter(claim func(name string) string) (_ filter.Any, err error) {
	fill := func(template, forbidden string) string {
		return placeholder.ReplaceAllStringFunc(template, func(braced string) string {
			value := claim(braced[1 : len(braced)-1])
			if value == "" || strings.ContainsAny(value, forbidden) {
				err = errors.New("a claim is missing or unfit")
			}
			return value
		})
	}
	m := new(arusv1.Filter)
	if r.Key != nil {
		m.KeyForm = &arusv1.Filter_KeyBase64{KeyBase64: []byte(fill(*r.Key, ""))}
	}
	if r.Route != nil {
		m.Route = new(fill(*r.Route, ".*#"))
	}
	if err != nil {
		return nil, err
	}
	return filter.NewAny([]*arusv1.Filter{m})
}
