package flagval

import (
	"strconv"

	"github.com/spf13/pflag"

	"github.com/arusmq/arus/internal/input"
)

// A stockBool is the value of a flag that pflag's Bool or BoolVar declared.
type stockBool interface {
	pflag.Value
	IsBoolFlag() bool
}

type yesOrNo struct{ stockBool }

func (v yesOrNo) Set(s string) error {
	b, err := input.Bool(s)
	if err != nil {
		return err
	}
	return v.stockBool.Set(strconv.FormatBool(b))
}

// AcceptYesAndNo makes every boolean flag of the set take all that input.Bool does.
func AcceptYesAndNo(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if value, ok := flag.Value.(stockBool); ok {
			flag.Value = yesOrNo{value}
		}
	})
}
