package kafkaconfig

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// The configs of a share group.
const (
	offsetReset   = "share.auto.offset.reset"
	lockDuration  = "share.record.lock.duration.ms"
	deliveryLimit = "share.delivery.count.limit"
)

// shareDefinitions are in the order of their names.
var shareDefinitions = []definition{
	{name: offsetReset, format: resetStrategy, fallback: "earliest", doc: "Where the group starts in a topic that is new to it."},
	{name: deliveryLimit, format: integer(0, math.MaxInt32), fallback: "5", doc: "The queue's max attempts. With 0 there is no limit."},
	{
		name: "share.isolation.level", fallback: "read_committed", doc: "A queue never delivers the records of open or aborted transactions.",
		format: oneOf("read_committed", "read_uncommitted").only("read_committed", "a queue delivers only committed records"),
	},
	{
		name: lockDuration, format: integer(1_000, 24*time.Hour.Milliseconds()), fallback: "30000",
		doc: "The lease of the share sessions that are opened from now on.",
	},
}

var (
	byDuration = regexp.MustCompile(`^by_duration:P(?:(\d{1,4})D)?(?:T(?:(\d{1,5})H)?(?:(\d{1,7})M)?(?:(\d{1,9}(?:\.\d{1,9})?)S)?)?$`)
	// durationUnits are those of byDuration's groups.
	durationUnits = []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second}
)

var resetStrategy = format{String, func(value string) (string, error) {
	strategy := strings.TrimSpace(value)
	if _, timed := resetAge(strategy); !timed && strategy != "earliest" && strategy != "latest" {
		return value, invalid("it must be earliest, latest, or by_duration: and a duration such as PT1H30M")
	}
	return strategy, nil
}}

// resetAge returns the duration in a strategy such as "by_duration:PT1H", and false for any other strategy.
func resetAge(strategy string) (age time.Duration, ok bool) {
	match := byDuration.FindStringSubmatch(strategy)
	if match == nil {
		return 0, false
	}
	for i, unit := range durationUnits {
		if count, err := strconv.ParseFloat(match[1+i], 64); err == nil {
			age, ok = age+time.Duration(count*float64(unit)), true
		}
	}
	return age, ok
}

// ShareConfigs are the configs that are set for a share group, by name. Its methods do not change it.
type ShareConfigs map[string]string

// ShareConfigsOf returns the configs of a queue, from those that it stores and from its settings.
func ShareConfigsOf(stored map[string]string, config *arusv1.GroupConfig) ShareConfigs {
	configs := ShareConfigs{}
	maps.Copy(configs, stored)
	if config.GetMaxAttempts() != configs.MaxAttempts() {
		configs[deliveryLimit] = text(int64(config.GetMaxAttempts()))
	}
	return configs
}

func findShareDefinition(name string) (definition, bool) {
	i := slices.IndexFunc(shareDefinitions, func(d definition) bool { return d.name == name })
	if i < 0 {
		return definition{}, false
	}
	return shareDefinitions[i], true
}

func (c ShareConfigs) value(name string) string {
	if value, set := c[name]; set {
		return value
	}
	d, _ := findShareDefinition(name)
	return d.fallback
}

func (c ShareConfigs) number(name string) int64 {
	n, _ := strconv.ParseInt(c.value(name), 10, 64) // It was checked when it was set.
	return n
}

// MaxAttempts returns the queue's setting that the delivery limit stands for.
func (c ShareConfigs) MaxAttempts() int32 { return int32(c.number(deliveryLimit)) }

// LockDuration returns the lease of a share session.
func (c ShareConfigs) LockDuration() time.Duration {
	return time.Duration(c.number(lockDuration)) * time.Millisecond
}

// Start returns where the group starts in a topic that it is bound to now.
func (c ShareConfigs) Start(now time.Time) *arusv1.Position {
	strategy := c.value(offsetReset)
	if age, timed := resetAge(strategy); timed {
		return &arusv1.Position{At: &arusv1.Position_Time{Time: timestamppb.New(now.Add(-age))}}
	}
	if strategy == "latest" {
		return &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_LATEST}}
	}
	return &arusv1.Position{At: &arusv1.Position_Edge{Edge: arusv1.Edge_EDGE_EARLIEST}}
}

// Describe returns all of a share group's configs, in the order of their names.
func (c ShareConfigs) Describe() (entries []Entry) {
	for _, d := range shareDefinitions {
		_, set := c[d.name]
		entries = append(entries, Entry{Name: d.name, Value: c.value(d.name), Type: d.kind, Default: d.fallback, Set: set, Doc: d.doc})
	}
	return entries
}

// With returns the configs after some edits.
func (c ShareConfigs) With(edits []Edit) (ShareConfigs, error) {
	edited := ShareConfigs{}
	maps.Copy(edited, c)
	for _, edit := range edits {
		d, known := findShareDefinition(edit.Name)
		switch {
		case !known:
			return nil, invalid("a group has no config %.64q here; `kafka-configs --describe --all` lists those that it has", edit.Name)
		case edit.Op == Delete:
			delete(edited, d.name)
		case edit.Op != Set:
			return nil, invalid("the config %s is not a list", d.name)
		default:
			value, err := d.parse(edit.Value)
			if err != nil {
				return nil, invalid("the config %s cannot be %.64q: %v", d.name, value, err)
			}
			edited[d.name] = value
		}
	}
	return edited, nil
}

// ShareEdits returns a change of a share group's configs as edits alone.
func (c Change) ShareEdits() (edits []Edit) {
	if c.Replace {
		for _, d := range shareDefinitions {
			edits = append(edits, Edit{Op: Delete, Name: d.name})
		}
	}
	return append(edits, c.Edits...)
}
