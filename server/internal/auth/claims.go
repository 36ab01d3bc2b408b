package auth

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4/json"

	"github.com/arusmq/arus/internal/input"
)

// claimSet is a JWT's claims. Its numbers are json.Number, because two large ids could round to one float.
type claimSet map[string]any

func (c *claimSet) UnmarshalJSON(payload []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.SetNumberType(json.UnmarshalJSONNumber)
	return decoder.Decode((*map[string]any)(c))
}

// claim returns a JWT's claim, or nil. The name "principal" is special: it gives the identity's name, whether that came
// from a token, a JWT or a certificate.
func (id identity) claim(name string) any {
	if name == "principal" {
		return id.name
	}
	return lookUp(id.claims, name)
}

// lookUp follows a path into nested objects. A dot may separate two names or be part
// of one, as in "kubernetes.io.namespace", so the longest name that leads to a value wins.
func lookUp(object map[string]any, path string) any {
	if value, ok := object[path]; ok {
		return value
	}
	for dot := strings.LastIndex(path, "."); dot >= 0; dot = strings.LastIndex(path[:dot], ".") {
		inner, ok := object[path[:dot]].(map[string]any)
		if !ok {
			continue
		}
		if value := lookUp(inner, path[dot+1:]); value != nil {
			return value
		}
	}
	return nil
}

// textOf returns a claim that is a string or a number as text, and "" for any other.
func textOf(claim any) string {
	switch claim := claim.(type) {
	case string:
		return claim
	case json.Number:
		return strings.TrimSuffix(claim.String(), ".0") // Some issuers write a whole number as "42.0".
	}
	return ""
}

// meets reports whether the identity's claim of that name is what a grant wants.
func (id identity) meets(name, want string) bool {
	claim := id.claim(name)
	if holds(claim, want) {
		return true
	}
	return (name == "scope" || name == "scp") && hasScopes(claim, want)
}

// holds reports whether a claim equals want, or is a list that contains want.
func holds(claim any, want string) bool {
	switch claim := claim.(type) {
	case []any:
		return slices.ContainsFunc(claim, func(item any) bool { return holds(item, want) })
	case bool:
		wanted, err := input.Bool(want)
		return err == nil && wanted == claim
	case string, json.Number:
		return textOf(claim) == want
	}
	return false
}

// hasScopes reports whether a claim has every OAuth scope in want. Both claim and want separate scopes with spaces, but
// the claim can also be a list.
func hasScopes(claim any, want string) bool {
	if text, ok := claim.(string); ok {
		var granted []any
		for scope := range strings.SplitSeq(text, " ") {
			granted = append(granted, scope)
		}
		claim = granted
	}
	wanted := strings.Fields(want)
	for _, scope := range wanted {
		if !holds(claim, scope) {
			return false
		}
	}
	return len(wanted) > 0
}
