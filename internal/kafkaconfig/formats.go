package kafkaconfig

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Type is the type of a config's value. The numbers are Kafka's.
type Type int8

// The types.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// A format is the values that a config may have.
type format struct {
	kind Type
	// parse returns a value in the form that is stored and reported. With an error, it returns the value to complain of.
	parse func(string) (string, error)
}

func integer(least, most int64) format { return wholeNumber(Int, least, most) }

func long(least int64) format { return wholeNumber(Long, least, math.MaxInt64) }

func wholeNumber(kind Type, least, most int64) format {
	return format{kind, func(value string) (string, error) {
		n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		if err != nil || n < least || n > most {
			return value, invalid("it must be a whole number from %d to %d", least, most)
		}
		return text(n), nil
	}}
}

var ratio = format{Double, func(value string) (string, error) {
	x, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	if err != nil || math.IsNaN(x) || x < 0 || x > 1 {
		return value, invalid("it must be a number from 0 to 1")
	}
	return strings.TrimSpace(value), nil
}}

var boolean = format{Boolean, func(value string) (string, error) {
	return oneOf("true", "false").parse(strings.ToLower(value))
}}

func oneOf(words ...string) format {
	return format{String, func(value string) (string, error) {
		word := strings.TrimSpace(value)
		if !slices.Contains(words, word) {
			return value, invalid("it must be one of %s", strings.Join(words, ", "))
		}
		return word, nil
	}}
}

var replicaPattern = regexp.MustCompile(`^(\*|[0-9]+:[0-9]+)$`)

var throttledReplica = format{String, func(value string) (string, error) {
	if !replicaPattern.MatchString(value) {
		return value, invalid("each item must be PARTITION:BROKER, or *")
	}
	return value, nil
}}

// list returns the format of items that are separated by commas. It drops repeats.
func list(item format) format {
	return format{List, func(value string) (string, error) {
		var items []string
		for _, given := range itemsOf(value) {
			parsed, err := item.parse(given)
			if err != nil {
				return value, err
			}
			if !slices.Contains(items, parsed) {
				items = append(items, parsed)
			}
		}
		return strings.Join(items, ","), nil
	}}
}

func itemsOf(value string) (items []string) {
	if strings.TrimSpace(value) == "" {
		return nil
	}
	for item := range strings.SplitSeq(value, ",") {
		items = append(items, strings.TrimSpace(item))
	}
	return items
}

// only narrows a format to the one value whose meaning this broker keeps. reason is why it refuses the others.
func (f format) only(allowed, reason string) format {
	return format{f.kind, func(value string) (string, error) {
		parsed, err := f.parse(value)
		if err == nil && parsed != allowed {
			return parsed, invalid("%s", reason)
		}
		return parsed, err
	}}
}
