package flagval

import (
	"strconv"

	"github.com/spf13/pflag"

	"github.com/arusmq/arus/internal/input"
)

// A pflagBool is the value of a flag that pflag's Bool or BoolVar declared.
type pflagBool interface {
	pflag.Value
	IsBoolFlag() bool
}

type yesOrNo struct{ pflagBool }

func (v yesOrNo) Set(s string) error {
	b, err := input.Bool(s)
	if err != nil {
		return err
	}
	return v.pflagBool.Set(strconv.FormatBool(b))
}

// AcceptYesAndNo makes every boolean flag of the set accept the spellings that input.Bool does, such as yes and no.
func AcceptYesAndNo(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if value, ok := flag.Value.(pflagBool); ok {
			flag.Value = yesOrNo{value}
		}
	})
}
