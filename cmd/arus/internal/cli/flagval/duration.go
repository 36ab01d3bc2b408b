package flagval

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/input"
)

const day = 24 * time.Hour

// durationUnits gives the names of each unit, and its size as a multiple of a unit that time.ParseDuration knows.
var durationUnits = []struct {
	names   *regexp.Regexp
	count   time.Duration
	stdUnit string
}{
	{regexp.MustCompile(`^(ns|nanoseconds?)$`), 1, "ns"},
	{regexp.MustCompile(`^(us|µs|μs|microseconds?)$`), 1, "us"},
	{regexp.MustCompile(`^(ms|msecs?|millis|milliseconds?)$`), 1, "ms"},
	{regexp.MustCompile(`^(s|secs?|seconds?)$`), 1, "s"},
	{regexp.MustCompile(`^(m|mins?|minutes?)$`), 1, "m"},
	{regexp.MustCompile(`^(h|hrs?|hours?)$`), 1, "h"},
	{regexp.MustCompile(`^(d|days?)$`), 24, "h"},
	{regexp.MustCompile(`^(w|wks?|weeks?)$`), 7 * 24, "h"},
}

var (
	durationPart = regexp.MustCompile(`^([0-9.]+) ?(\pL+) ?`)
	// isoDuration matches ISO 8601, as Java prints it, if it has no years or months.
	isoDuration   = regexp.MustCompile(`^p([0-9.]+[wd])?(?:t([0-9.hms]+))?$`)
	calendarUnit  = regexp.MustCompile(`^(mos?|mons?|months?|y|yrs?|years?)$`)
	minuteOrMonth = regexp.MustCompile(`^[0-9.]+ ?M$`)

	errDurationForm  = errors.New("use a duration with a unit, such as 500ms, 90s, 2h or 7d")
	errDurationRange = errors.New("the duration is out of range")
	errCalendarUnit  = errors.New("months and years vary in length; use days, such as 30d or 365d")
	errMinuteOrMonth = errors.New("a capital M could be minutes or months; use m for minutes, or days such as 30d")
)

// Duration parses numbers with units from nanoseconds to weeks: 90s, 1d12h, 2 hours or PT30S. It is never negative.
func Duration(s string) (time.Duration, error) {
	if minuteOrMonth.MatchString(input.Trim(s)) {
		return 0, errMinuteOrMonth
	}
	rest := isoDuration.ReplaceAllString(input.Words(s), "$1$2")
	switch rest {
	case "":
		return 0, errDurationForm
	case "0":
		return 0, nil
	}

	var total time.Duration
	for rest = strings.TrimPrefix(rest, "+"); ; {
		match := durationPart.FindStringSubmatch(rest)
		if match == nil {
			return 0, errDurationForm
		}
		part, err := durationOf(match[1], match[2])
		if err != nil {
			return 0, err
		}
		if part > math.MaxInt64-total {
			return 0, errDurationRange
		}
		total += part
		rest = rest[len(match[0]):]
		if rest == "" {
			return total, nil
		}
	}
}

func durationOf(number, unitName string) (time.Duration, error) {
	if calendarUnit.MatchString(unitName) {
		return 0, errCalendarUnit
	}
	for _, unit := range durationUnits {
		if !unit.names.MatchString(unitName) {
			continue
		}
		d, err := time.ParseDuration(number + unit.stdUnit)
		if err != nil {
			return 0, errDurationForm
		}
		if d > math.MaxInt64/unit.count {
			return 0, errDurationRange
		}
		return d * unit.count, nil
	}
	return 0, errDurationForm
}

// IsAmbiguousUnit reports whether Duration failed on a unit that has several meanings. Callers show that error as it
// is, because it says more than a list of the forms that a flag takes.
func IsAmbiguousUnit(err error) bool {
	return errors.Is(err, errCalendarUnit) || errors.Is(err, errMinuteOrMonth)
}

// PositiveDuration is Duration for settings that cannot be zero.
func PositiveDuration(s string) (time.Duration, error) {
	d, err := Duration(s)
	if err == nil && d == 0 {
		return 0, errors.New("use a duration above zero")
	}
	return d, err
}

// FormatDuration writes d in a form that Duration parses, such as 1d12h. It leaves out units whose count is zero.
func FormatDuration(d time.Duration) string {
	var text string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			text += fmt.Sprintf("%d%s", d/unit.size, unit.name)
			d %= unit.size
		}
	}
	if d > 0 || text == "" {
		text += d.String()
	}
	return text
}
