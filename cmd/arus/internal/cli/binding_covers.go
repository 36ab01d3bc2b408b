package cli

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// covers reports whether wide matches every record that narrow does. Both must be in the form that checkFilter returns.
// It can wrongly return false, which only means that the user is asked to confirm.
func covers(wide, narrow *arusv1.Filter) bool {
	return coversKey(wide, narrow) && coversHeaders(wide, narrow) && coversRoute(routeWords(wide), routeWords(narrow))
}

func coversKey(wide, narrow *arusv1.Filter) bool {
	return wide.GetKeyForm() == nil ||
		proto.Equal(&arusv1.Filter{KeyForm: wide.GetKeyForm()}, &arusv1.Filter{KeyForm: narrow.GetKeyForm()})
}

func coversHeaders(wide, narrow *arusv1.Filter) bool {
	if narrow.GetAnyHeader() { // A record that narrow matches might have only one of these headers, so each must satisfy wide.
		return !slices.ContainsFunc(narrow.GetHeaders(), func(h *arusv1.HeaderMatch) bool { return !metBy(wide, h) })
	}
	return metBy(wide, narrow.GetHeaders()...)
}

// metBy reports whether a record that meets all of known meets the header conditions of filter.
func metBy(filter *arusv1.Filter, known ...*arusv1.HeaderMatch) bool {
	met := 0
	for _, want := range filter.GetHeaders() {
		if slices.ContainsFunc(known, func(h *arusv1.HeaderMatch) bool {
			return proto.Equal(h, want) || h.GetName() == want.GetName() && want.GetValueForm() == nil
		}) {
			met++
		}
	}
	return met == len(filter.GetHeaders()) || met > 0 && filter.GetAnyHeader()
}

func routeWords(filter *arusv1.Filter) []string {
	switch {
	case filter == nil || filter.Route == nil:
		return []string{"#"}
	case filter.GetRoute() == "":
		return nil
	}
	return strings.Split(filter.GetRoute(), ".")
}

// coversRoute matches the pattern wide against the words of the pattern narrow. A "#" in narrow is matched only by a
// "#".
func coversRoute(wide, narrow []string) bool {
	took := make([]bool, len(narrow)+1) // took[n] is whether the words of wide so far match narrow[:n]
	took[0] = true
	for _, word := range wide {
		next := make([]bool, len(took))
		for n := range next {
			if word == "#" {
				next[n] = took[n] || n > 0 && next[n-1]
			} else if n > 0 {
				next[n] = took[n-1] && (word == narrow[n-1] || word == "*" && narrow[n-1] != "#")
			}
		}
		took = next
	}
	return took[len(narrow)]
}
