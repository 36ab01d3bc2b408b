package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/local"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/input"
)

func (a *app) clusterLocal() *cobra.Command {
	var (
		brokers = flagval.New("N", "3", flagval.AtLeast[int32](1))
		dataDir = flagval.New("DIR", "arus-cluster", input.Path)
		port    = flagval.New("PORT", "7450", flagval.AtLeast[int32](1))
	)
	cmd := &cobra.Command{
		Use:   "local",
		Short: "Run a cluster on this machine, for trying out",
		Long: `Run a cluster on this machine, with a process for each broker. Kill one to watch
the others take over. Ctrl-C or SIGTERM stops them all, and the data is kept for the next run.`,
		Example: "  arus cluster local\n  arus cluster local --brokers 5 --data-dir five --port 9000",
		Args:    arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := local.Plan(int(brokers.Get()), dataDir.Get(), int(port.Get()))
			if err != nil {
				return usageError{err}
			}
			return a.runLocal(cmd.Context(), plan)
		},
	}
	cmd.Flags().Var(brokers, "brokers", fmt.Sprintf("how many brokers to run, up to %d", local.MaxBrokers))
	cmd.Flags().Var(dataDir, "data-dir", "the folder that holds a data folder for each broker")
	cmd.Flags().Var(port, "port", "the first broker's port; the others' follow, and then the peer ports")
	must(cmd.MarkFlagDirname("data-dir"))
	return cmd
}

func (a *app) runLocal(ctx context.Context, brokers []*local.Broker) error {
	surviveBrokenPipe()
	stop, abort, release := interrupts(ctx)
	defer release()
	cluster, err := local.Start(brokers, a.console)
	if err != nil {
		return err
	}
	err = a.superviseLocal(stop, cluster, brokers)
	if stop.Err() == nil {
		return errors.Join(err, cluster.Stop(abort))
	}
	a.console.Say("Stopping the brokers; signal again to kill them.")
	if err := cluster.Stop(abort); err != nil {
		return err
	}
	a.console.Say("Stopped. The data is kept for the next run.")
	return nil
}

// superviseLocal reports when the brokers are ready and when each one exits. It returns when stop ends or all have
// exited.
func (a *app) superviseLocal(stop context.Context, cluster *local.Cluster, brokers []*local.Broker) error {
	if err := a.awaitLocal(stop, cluster, brokers); err != nil {
		return err
	}
	if err := a.printLocal(brokers); err != nil {
		return err
	}
	for range brokers {
		select {
		case broker := <-cluster.Exits():
			if stop.Err() == nil {
				a.console.Say("Broker %d has exited (%s). To start it again, run in another terminal:", broker.ID, broker.Outcome())
				a.console.Say("  %s", broker.Command())
			}
		case <-stop.Done():
			return nil
		}
	}
	a.console.Say("Every broker that this command started has exited.")
	return nil
}

// awaitLocal waits until every broker reports that it and the others are ready.
func (a *app) awaitLocal(stop context.Context, cluster *local.Cluster, brokers []*local.Broker) error {
	defer a.working("Starting " + ui.Count(len(brokers), "broker"))()
	for waiting := brokers; len(waiting) > 0; {
		if seesAllReady(stop, waiting[0], brokers) {
			waiting = waiting[1:]
			continue
		}
		select {
		case broker := <-cluster.Exits():
			return fmt.Errorf("broker %d exited while starting (%s); its log above says why", broker.ID, broker.Outcome())
		case <-stop.Done():
			return context.Cause(stop)
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func seesAllReady(ctx context.Context, asked *local.Broker, brokers []*local.Broker) bool {
	client, err := arus.NewClient(arus.Config{Servers: []string{asked.Address}, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	view, err := client.Admin().DescribeCluster(ctx)
	for _, broker := range brokers {
		if brokerIn(view, broker.ID).GetState() != arusv1.BrokerState_BROKER_STATE_READY {
			return false
		}
	}
	return err == nil
}

type localBrokerObject struct {
	NodeID      uint64   `json:"node_id"`
	PID         int      `json:"pid"`
	Address     string   `json:"address"`
	PeerAddress string   `json:"peer_address"`
	DataDir     string   `json:"data_dir"`
	Command     []string `json:"command"`
}

func (a *app) printLocal(brokers []*local.Broker) error {
	if err := (listing[*local.Broker]{
		titles: []any{"BROKER", "PID", "ADDRESS", "PEER ADDRESS", "DATA"},
		row:    func(b *local.Broker) []any { return []any{b.ID, b.PID(), b.Address, b.PeerAddress, b.DataDir} },
		object: func(b *local.Broker) any {
			return localBrokerObject{b.ID, b.PID(), b.Address, b.PeerAddress, b.DataDir, b.Args}
		},
	}).print(a, each(brokers)); err != nil {
		return err
	}
	a.console.Say("The console is at http://%s/", brokers[0].Address)
	a.console.Say("The cluster is ready, and Ctrl-C stops it. In another terminal, try:")
	a.console.Say("  export ARUS_SERVER=%s", strings.Join(mapped(brokers, func(b *local.Broker) string { return b.Address }), ","))
	a.console.Say("  arus cluster status")
	a.console.Say("Then kill a broker by its pid, and watch the others take over.")
	return nil
}
