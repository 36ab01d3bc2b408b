package flagval

import (
	"errors"
	"time"

	arus "github.com/arusmq/arus/clients/go"
)

// Position parses earliest, latest, an offset, an RFC 3339 time or an age. An
// age becomes a time here, so that a preview and what follows it agree.
func Position(s string) (arus.Position, error) {
	switch s {
	case "earliest":
		return arus.Earliest(), nil
	case "latest":
		return arus.Latest(), nil
	}
	if offset, err := AtLeast[int64](0)(s); err == nil {
		return arus.AtOffset(offset), nil
	}
	if t, err := time.Parse(time.RFC3339, s); err == nil {
		return arus.AtTime(t), nil
	}
	if age, err := PositiveDuration(s); err == nil {
		return arus.AtTime(time.Now().Add(-age)), nil
	}
	return arus.Position{}, errors.New("use earliest, latest, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 2h")
}
