package filter

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// A pattern is the words of a route pattern, as in an AMQP 0-9-1 topic exchange.
type pattern []string

const (
	oneWord  = "*"
	anyWords = "#"
)

func parsePattern(text string) (pattern, error) {
	switch {
	case len(text) > batch.MaxRouteBytes:
		return nil, errs.InvalidRequest.New("the route pattern has %d bytes, over the limit of %d", len(text), batch.MaxRouteBytes)
	case !utf8.ValidString(text):
		return nil, errs.InvalidRequest.New("the route pattern %q is not UTF-8", text)
	case text == "":
		return pattern{}, nil
	}
	words := strings.Split(text, ".")
	for _, word := range words {
		// AMQP would match a word such as "a*" literally, which is seldom what was meant, so it is refused.
		if len(word) > 1 && strings.ContainsAny(word, oneWord+anyWords) {
			return nil, errs.InvalidRequest.New(
				`the route pattern %q has the word %q, but "*" and "#" stand only for whole words, as in "orders.*.paid" or "orders.#"`, text, word)
		}
	}
	return words, nil
}

// matches reports whether route matches p. On a mismatch it backtracks by letting the latest "#" take one more word; an
// earlier "#" never needs to. So the steps are at most the product of the two word counts.
func (p pattern) matches(route []byte) bool {
	rest := words{text: route, more: len(route) > 0}
	next, afterHash, retry := 0, -1, rest
	for rest.more {
		word, tail := rest.cut()
		switch {
		case next < len(p) && p[next] == anyWords:
			next++
			afterHash, retry = next, rest
		case next < len(p) && (p[next] == oneWord || p[next] == string(word)):
			next, rest = next+1, tail
		case afterHash >= 0:
			_, retry = retry.cut()
			next, rest = afterHash, retry
		default:
			return false
		}
	}
	for next < len(p) && p[next] == anyWords {
		next++
	}
	return next == len(p)
}

// words is the unread part of a route. While more is set there is another word, even if text is empty.
type words struct {
	text []byte
	more bool
}

func (w words) cut() (first []byte, rest words) {
	first, rest.text, rest.more = bytes.Cut(w.text, []byte("."))
	return first, rest
}
