package input

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

// timeLayouts has every combination of date, time of day and zone. time.Parse accepts a fraction after the seconds even
// though no layout has one.
var timeLayouts = func() []string {
	var layouts []string
	for _, date := range []string{"2006-1-2", "2006/1/2"} {
		layouts = append(layouts, date, date+" UTC")
		for _, clock := range []string{"T15:04:05", "T15:04", " 15:04:05", " 15:04"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", "UTC", "GMT"} {
				layouts = append(layouts, date+clock+zone, date+clock+" "+zone)
			}
		}
	}
	return layouts
}()

var (
	yearLast  = regexp.MustCompile(`^\d{1,2}[./-]\d{1,2}[./-]\d{2,4}\b`)
	yearFirst = regexp.MustCompile(`^\d{4}[/-]\d`)
	namedZone = regexp.MustCompile(`:\d\d ?[A-Z]{3,5}$`)
)

// LooksLikeTime reports whether s begins with a date, valid or not.
func LooksLikeTime(s string) bool {
	s = Trim(s)
	return yearFirst.MatchString(s) || yearLast.MatchString(s)
}

// Time parses a date with the year first, an optional time of day, and an optional
// offset from UTC. With no offset the time is in UTC, so it is the same on every machine.
func Time(s string) (time.Time, error) {
	s = strings.ToUpper(Words(s))
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, s)
		if err == nil {
			return t, nil
		}
	}
	switch {
	case yearLast.MatchString(s):
		return time.Time{}, errors.New("where the year comes last, the day and the month may be either way round; put the year first, as in 2026-01-31")
	case namedZone.MatchString(s):
		return time.Time{}, errors.New("a zone's name can stand for several offsets; give the offset, as in 2026-01-31 09:00+01:00")
	}
	return time.Time{}, errors.New("use a real date such as 2026-01-31, or a time on the 24-hour clock such as 2026-01-31 09:00 or 2026-01-31T09:00:00+01:00")
}
