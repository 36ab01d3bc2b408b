package memory

import (
	"strings"
	"testing"
)

const mib, gib = 1 << 20, 1 << 30

func TestChoose(t *testing.T) {
	for name, c := range map[string]struct {
		limits      Limits
		asked, want int64
		refusal     string
	}{
		"no limit":                       {limits: Limits{Machine: 64 * gib}, want: 4 * gib},
		"a small container":              {limits: Limits{Cgroup: 512 * mib, Machine: 64 * gib}, want: 512 * mib},
		"a large container":              {limits: Limits{Cgroup: 16 * gib, Machine: 64 * gib}, want: 16 * gib},
		"a small machine":                {limits: Limits{Machine: gib}, want: gib},
		"a limit above the machine's":    {limits: Limits{Cgroup: 16 * gib, Machine: 8 * gib}, want: 8 * gib},
		"less than the limit":            {limits: Limits{Cgroup: gib}, asked: 300 * mib, want: 300 * mib},
		"a limit that was rounded down":  {limits: Limits{Cgroup: 999_997_440}, asked: 1e9, want: 1e9},
		"more than the limit":            {limits: Limits{Cgroup: gib}, asked: 4 * gib, refusal: "more than the container's limit of 1.0 GiB"},
		"too little":                     {asked: 100 * mib, refusal: "at least 256 MiB"},
		"a container that is too little": {limits: Limits{Cgroup: 128 * mib}, refusal: "limit is 128 MiB"},
	} {
		got, err := c.limits.Choose(c.asked)
		if got != c.want || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %d, %v; want %d, %q", name, got, err, c.want, c.refusal)
		}
	}
}
