// Package memory chooses a broker's memory limit from its setting, its cgroup and its machine. It calls no other
// package of this module.
package memory

import (
	"errors"
	"fmt"
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

const (
	// Default is the memory of a broker that is not told how much it has, and whose cgroup has no limit.
	Default = 4 << 30
	// Least is the smallest limit, which is the memory needed to serve the largest request.
	Least = 256 << 20
)

// Limits are the bytes that the system lets a process have. Zero stands for no known limit.
type Limits struct {
	Cgroup, Machine int64
}

// OfProcess returns this process's limits.
func OfProcess() Limits {
	// Both calls return zero with an error. An error means that there is no limit, or that it cannot be read.
	cgroup, _ := memlimit.FromCgroup()
	machine, _ := memlimit.FromSystem()
	return Limits{Cgroup: int64(cgroup), Machine: int64(machine)}
}

// Choose returns the broker's memory limit. If the asked parameter is not zero, it is the limit. Otherwise it is the
// cgroup's limit or else Default, capped by the machine's memory. Asking for more than the cgroup's limit is an error,
// because the kernel would kill the process at that limit.
func (l Limits) Choose(asked int64) (int64, error) {
	// The kernel rounds the cgroup's limit down to whole pages. So asked is allowed to exceed the limit by less than a
	// page, which lets the same number be given to the container and to the broker.
	overLimit := l.Cgroup > 0 && asked-l.Cgroup >= int64(os.Getpagesize())
	switch {
	case asked != 0 && asked < Least:
		return 0, errors.New("the memory must be at least 256 MiB, so that the largest request fits")
	case l.Cgroup > 0 && l.Cgroup < Least:
		return 0, fmt.Errorf("the container's memory limit is %s, and the largest request would not fit; raise it to 256 MiB or more", size(l.Cgroup))
	case overLimit:
		return 0, fmt.Errorf("%s of memory is more than the container's limit of %s, at which the broker would be killed; "+
			"ask for less, or leave the setting out to follow the limit", size(asked), size(l.Cgroup))
	case asked != 0:
		return asked, nil
	}

	chosen := int64(Default)
	if l.Cgroup > 0 {
		chosen = l.Cgroup
	}
	if l.Machine > 0 {
		chosen = min(chosen, max(l.Machine, Least))
	}
	return chosen, nil
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
