package flagval

import (
	"errors"
	"strings"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/input"
)

// Position parses earliest, latest, an offset, a date, a time or an age. An age is converted to a time at once, so that
// a command's preview and its change use the same time.
func Position(s string) (arus.Position, error) {
	switch input.Words(s) {
	case "earliest":
		return arus.Earliest(), nil
	case "latest":
		return arus.Latest(), nil
	}
	if offset, err := AtLeast[int64](0)(s); err == nil {
		return arus.AtOffset(offset), nil
	}
	if input.LooksLikeTime(s) {
		t, err := input.Time(s)
		return arus.AtTime(t), err
	}
	age, err := PositiveDuration(strings.TrimSuffix(input.Trim(s), " ago"))
	switch {
	case err == nil:
		return arus.AtTime(time.Now().Add(-age)), nil
	case IsAmbiguousUnit(err):
		return arus.Position{}, err
	}
	return arus.Position{}, errors.New("use earliest, latest, an offset, a time such as 2026-01-31 or 2026-01-31T09:00:00Z, or an age such as 2h")
}
