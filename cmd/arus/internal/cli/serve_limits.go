package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/internal/memory"
	"github.com/arusmq/arus/server"
)

// limitFlags are the flags of serve that limit the memory, connections and streams that clients can use.
type limitFlags struct {
	memory               *flagval.Value[int64]
	connections, streams *flagval.Value[int32]
}

func declareLimitFlags(cmd *cobra.Command) *limitFlags {
	f := &limitFlags{
		memory:      flagval.New("SIZE", "", parseMemory),
		connections: flagval.New("N", "", flagval.AtLeast[int32](1)),
		streams:     flagval.New("N", "", flagval.AtLeast[int32](1)),
	}
	flags := cmd.Flags()
	flags.Var(f.memory, "max-memory", "the memory to stay within under any load, if not the container's limit or else 4GiB")
	flags.Var(f.connections, "max-connections", "the most connections of clients, if not 2500 for each GiB of --max-memory")
	flags.Var(f.streams, "max-streams", "the most calls and streams under way, if not 10000 for each GiB of --max-memory")
	return f
}

// apply puts the limits in config. It also gives the garbage collector a limit, since by default it lets the heap
// double. That limit is three quarters of the memory. The rest is for the binary, the sockets and the collector's
// overshoot.
func (f *limitFlags) apply(config *server.Config) error {
	maxMemory, err := memory.OfProcess().Choose(f.memory.Get())
	if err != nil {
		return fmt.Errorf("--max-memory: %w", err)
	}
	config.MaxMemoryBytes = maxMemory
	config.MaxConnections, config.MaxStreams = int(f.connections.Get()), int(f.streams.Get())
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(config.MaxMemoryBytes / 4 * 3)
	}
	return nil
}

func parseMemory(s string) (int64, error) {
	size, err := flagval.Size[int64](s)
	if err == nil && size < memory.Least {
		return 0, errors.New("use 256MiB or more, so that the largest request fits")
	}
	return size, err
}
