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
	To        scope
	Claims    map[string]string
	Allow     []string
	Topics    scope
	Groups    scope
	Producers scope
	Cluster   boolean
	Key       *string
	Route     *string
	Unknown   unknownFields `yaml:",inline"`

	actions Actions
}

var (
	namePattern = regexp.MustCompile(`^([a-zA-Z0-9._-]+\*?|\*)$`)
	placeholder = regexp.MustCompile(`\{[^{}]+\}`)
)

// check rejects a rule that would not do what it appears to. kinds are the kinds of principal that the file allows.
func (r *rule) check(kinds []string) error {
	for _, name := range r.Allow {
		i := slices.Index(actionNames[:], strings.ToLower(name))
		if i < 0 {
			return fmt.Errorf("it allows %.64q, which is not produce, consume, admin or monitor", name)
		}
		r.actions |= 1 << i
	}
	for _, to := range r.To {
		_, name, _ := strings.Cut(to, ":")
		if to != anyone && (name == "" || strings.Contains(name[:len(name)-1], "*")) {
			// The error does not quote the value, which may be a token.
			return fmt.Errorf("each of its to must be anyone, or one of %s, a colon and a name, which may end in *", strings.Join(kinds, ", "))
		}
	}
	for _, name := range slices.Concat(r.Topics, r.Groups, r.Producers) {
		if !namePattern.MatchString(name) {
			return fmt.Errorf("%.64q is neither a name nor a prefix that ends in *", name)
		}
	}
	switch filtered := r.Key != nil || r.Route != nil; {
	case len(r.To) == 0 || r.actions == 0 || len(r.Topics)+len(r.Groups)+len(r.Producers) == 0 && !bool(r.Cluster):
		return errors.New("it needs to, allow, and one of topics, groups, producers and cluster")
	case bool(r.Cluster) && r.actions&(Admin|Monitor) == 0:
		return errors.New("on the cluster it can allow only admin or monitor")
	case filtered && (r.actions != Consume || len(r.Groups)+len(r.Producers) > 0):
		return errors.New("a key or a route limits only readers, so it must allow consume alone, and name no group or producer")
	}
	_, _, err := r.filter(func(string) string { return "x" })
	return err
}

// principals are the kinds of principal that a file allows for, and the names of its tokens.
type principals struct{ kinds, tokens []string }

// checkDefined fails if the rule's "to" list names a token or an issuer that the file does not define.
func (r *rule) checkDefined(defined principals) error {
	for i, to := range r.To {
		kind, name, _ := strings.Cut(to, ":")
		switch {
		case to == anyone:
			continue
		case !slices.Contains(defined.kinds, kind):
			return fmt.Errorf("entry %d of its to names an issuer that is not defined; it must begin with one of %s, and a colon",
				i+1, strings.Join(defined.kinds, ", "))
		case kind != tokenKind || strings.HasSuffix(name, "*") || slices.Contains(defined.tokens, name):
			continue
		// A name this long may be the token itself, so the error does not quote it.
		case len(name) >= minTokenBytes:
			return fmt.Errorf("entry %d of its to names a token that is not defined; use a name from the list of tokens", i+1)
		}
		return fmt.Errorf("entry %d of its to names the token %q, which is not defined; use a name from the list of tokens", i+1, name)
	}
	return nil
}

// grantTo returns what the rule gives an identity, if anything.
func (r *rule) grantTo(id identity) (grant, bool) {
	if !slices.Contains(r.To, anyone) && (id.kind == "" || !r.To.has(id.principal())) {
		return grant{}, false
	}
	for name, want := range r.Claims {
		if !id.meets(name, want) {
			return grant{}, false
		}
	}
	allowed, spec, err := r.filter(func(name string) string { return textOf(id.claim(name)) })
	return grant{
		actions: r.actions, topics: r.Topics, groups: r.Groups, producers: r.Producers, cluster: bool(r.Cluster), filter: allowed, filterSpec: spec,
	}, err == nil
}

// filter returns the filter for the records that the rule lets a caller see, both compiled and as a message. It
// replaces each {name} in the rule's key and route with claim(name). A claim must not be able to widen a pattern, so in
// a route it has to be one word with no wildcard.
func (r *rule) filter(claim func(name string) string) (_ filter.Any, _ *arusv1.Filter, err error) {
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
		return nil, nil, err
	}
	allowed, err := filter.NewAny([]*arusv1.Filter{m})
	if allowed == nil {
		return nil, nil, err
	}
	return allowed, m, err
}
