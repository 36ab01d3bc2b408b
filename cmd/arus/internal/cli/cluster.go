package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) clusterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Show, grow, shrink and repair a cluster, or try one out"}
	cmd.AddCommand(a.clusterStatus(), a.clusterAdd(), a.clusterRemove(), a.clusterReplace(),
		a.clusterStop(), a.clusterRecover(), a.clusterLocal())
	return cmd
}

func (a *app) clusterStatus() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the brokers, and the partitions that need attention",
		Long:    "Show the cluster as the broker that answers sees it. It works with most brokers down.",
		Example: "  arus cluster status",
		Args:    arguments(),
		RunE: a.withAdmin(func(ctx context.Context, admin *arus.Admin, _ string) error {
			cluster, err := admin.DescribeCluster(ctx)
			if err != nil {
				return err
			}
			return a.printCluster(cluster)
		}),
	}
}

// A brokerChange is the state of a running command that changes one broker.
type brokerChange struct {
	*app
	admin   *arus.Admin
	id      uint64
	address string // the peer address, if the argument has one
	watch   *clusterWatch
	noWait  bool
}

// A brokerChanged is what a brokerChange reports. Each command adds its own fields.
type brokerChanged struct {
	NodeID uint64 `json:"node_id"`
	Done   bool   `json:"done"` // The command waited, and saw the work finish.
}

// changesBroker sets up cmd as a command whose argument names a broker. parse reads the broker's id and optional peer
// address from the argument, and run makes the change.
func (a *app) changesBroker(cmd *cobra.Command, parse func(string) (uint64, string, error), run func(*brokerChange, context.Context) error) *cobra.Command {
	_, name, _ := strings.Cut(cmd.Use, " ")
	cmd.Args = arguments(name)
	noWait := noWaitFlag(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, arg string) error {
		id, address, err := parse(arg)
		if err != nil {
			return usagef("%.64q: %w", arg, err)
		}
		watch, err := a.watchCluster(ctx, admin)
		if err != nil {
			return err
		}
		return run(&brokerChange{a, admin, id, address, watch, *noWait}, ctx)
	})
	return cmd
}

func idAlone(s string) (uint64, string, error) {
	id, err := flagval.NodeID(s)
	return id, "", err
}

func idOrPeer(s string) (uint64, string, error) {
	if strings.Contains(s, "=") {
		return flagval.Peer(s)
	}
	return idAlone(s)
}

// await waits until reached holds, unless --no-wait is set, and returns the summary to print. begun and ended are the
// messages for the start and the end of the change.
func (c *brokerChange) await(ctx context.Context, reached waitCondition, begun, ended string) (_ brokerChanged, summary string, err error) {
	result := brokerChanged{NodeID: c.id}
	if c.noWait {
		return result, begun + " `arus cluster status` shows the progress.", nil
	}
	switch err := c.watch.await(ctx, begun, reached); {
	case errors.Is(err, errLastContactLeft):
		return result, fmt.Sprintf("Broker %d has stopped answering, as expected. No other broker can be reached from here to confirm it.", c.id), nil
	case err != nil:
		return result, "", err
	}
	result.Done = true
	return result, ended, nil
}

// joined is the waitCondition for a broker that starts with an empty data folder.
func (c *brokerChange) joined(_ context.Context, _ *arus.Admin, cluster *clusterView) (bool, error) {
	return cluster.GetSettled() && brokerIn(cluster, c.id).GetState() == arusv1.BrokerState_BROKER_STATE_READY, nil
}

// sayHowToStart prints the command line with which to start the new broker.
func (c *brokerChange) sayHowToStart() {
	peers := flagval.Peers{}
	for _, broker := range c.watch.view.GetBrokers() {
		if broker.GetPeerAddress() != "" {
			peers[broker.GetNodeId()] = broker.GetPeerAddress()
		}
	}
	if c.address != "" {
		peers[c.id] = c.address
	}
	c.console.Say("Unless broker %d runs already, start it with an empty data folder, the cluster's secret or certificates, and:", c.id)
	c.console.Say("  arus serve --node-id %d --peers %s", c.id, &peers)
}

func (a *app) clusterAdd() *cobra.Command {
	return a.changesBroker(&cobra.Command{
		Use:   "add ID=HOST:PORT",
		Short: "Let a new broker join, and move its share of the replicas to it",
		Long: `Let a broker with an empty data folder join. It may start before or after this.
HOST:PORT is its peer address, as in its --peers.`,
		Example: "  arus cluster add 4=10.0.0.4:7451",
	}, flagval.Peer, (*brokerChange).add)
}

func (c *brokerChange) add(ctx context.Context) error {
	if err := c.admin.AddBroker(ctx, c.id, c.address); err != nil {
		return err
	}
	if !isUp(brokerIn(c.watch.view, c.id)) {
		c.sayHowToStart()
	}
	result, summary, err := c.await(ctx, c.joined,
		fmt.Sprintf("Adding broker %d.", c.id), fmt.Sprintf("Broker %d has joined, and the cluster has settled.", c.id))
	if err != nil {
		return err
	}
	return c.report(result, "%s", summary)
}

func (a *app) clusterRemove() *cobra.Command {
	return a.changesBroker(&cobra.Command{
		Use:               "remove ID",
		Short:             "Move a broker's replicas to the others, and take it out",
		Long:              "Move a broker's replicas to the others, and take it out of the cluster. It then shuts down.\nIt may be up or down.",
		Example:           "  arus cluster remove 4",
		ValidArgsFunction: a.oneBroker(),
	}, idAlone, (*brokerChange).remove)
}

func (c *brokerChange) remove(ctx context.Context) error {
	if err := c.confirm(fmt.Sprintf("Remove broker %d?", c.id), func(w io.Writer) error {
		plan, err := c.admin.RemoveBroker(ctx, &arusv1.RemoveBrokerRequest{NodeId: c.id, DryRun: true})
		if err != nil {
			return err
		}
		return previewRemove(w, c.id, plan, c.watch.view)
	}); err != nil {
		return err
	}
	removal, err := c.admin.RemoveBroker(ctx, &arusv1.RemoveBrokerRequest{NodeId: c.id})
	if err != nil {
		return err
	}
	c.watch.leaving = c.id
	result, summary, err := c.await(ctx, func(_ context.Context, _ *arus.Admin, cluster *clusterView) (bool, error) {
		return brokerIn(cluster, c.id) == nil && atRest(cluster), nil
	}, fmt.Sprintf("Removing broker %d.", c.id), fmt.Sprintf("Removed broker %d. Its data folder can be deleted.", c.id))
	if err != nil {
		return err
	}
	return c.report(struct {
		brokerChanged
		Replicas int32 `json:"replicas"`
		Dropped  int32 `json:"dropped"`
	}{result, removal.GetReplicas(), removal.GetDropped()}, "%s", summary)
}

func (a *app) clusterReplace() *cobra.Command {
	return a.changesBroker(&cobra.Command{
		Use:   "replace ID[=HOST:PORT]",
		Short: "Let a broker with an empty data folder take the place of one that is down",
		Long: `Give up a broker's data folder for good, and rebuild its replicas on a broker that
starts with its id and an empty folder. HOST:PORT is the peer address, if that changes.`,
		Example:           "  arus cluster replace 2\n  arus cluster replace 2=10.0.0.9:7451",
		ValidArgsFunction: a.oneBroker(),
	}, idOrPeer, (*brokerChange).replace)
}

func (c *brokerChange) replace(ctx context.Context) error {
	if err := c.confirm(fmt.Sprintf("Replace broker %d?", c.id), func(w io.Writer) error {
		plan, err := c.admin.ReplaceBroker(ctx, &arusv1.ReplaceBrokerRequest{NodeId: c.id, PeerAddress: c.address, DryRun: true})
		if err != nil {
			return err
		}
		return previewReplace(w, c.id, plan)
	}); err != nil {
		return err
	}
	replacement, err := c.admin.ReplaceBroker(ctx, &arusv1.ReplaceBrokerRequest{NodeId: c.id, PeerAddress: c.address})
	if err != nil {
		return err
	}
	c.sayHowToStart()
	begun := fmt.Sprintf("Replacing broker %d.", c.id)
	if stranded := replacement.GetStranded(); stranded > 0 {
		c.noWait = true // The cluster cannot settle by itself.
		begun += fmt.Sprintf(" Run `arus cluster recover` to bring back %s with no majority.", ui.Count(stranded, "partition"))
	}
	result, summary, err := c.await(ctx, c.joined, begun, fmt.Sprintf("Broker %d is rebuilt, and the cluster has settled.", c.id))
	if err != nil {
		return err
	}
	return c.report(struct {
		brokerChanged
		Replicas int32 `json:"replicas"`
		Stranded int32 `json:"stranded"`
	}{result, replacement.GetReplicas(), replacement.GetStranded()}, "%s", summary)
}

func (a *app) clusterStop() *cobra.Command {
	return a.changesBroker(&cobra.Command{
		Use:   "stop ID",
		Short: "Shut a broker down in good order",
		Long: `Shut a broker down as SIGTERM does. It stays a member, and can be started again.
This asks first only if something would lose its majority.`,
		Example:           "  arus cluster stop 2",
		ValidArgsFunction: a.oneBroker(),
	}, idAlone, (*brokerChange).stop)
}

func (c *brokerChange) stop(ctx context.Context) error {
	plan, err := c.admin.StopBroker(ctx, &arusv1.StopBrokerRequest{NodeId: c.id, DryRun: true})
	if err != nil {
		return err
	}
	if plan.GetStranded() > 0 || plan.GetControllerStranded() {
		if err := c.confirm(fmt.Sprintf("Stop broker %d?", c.id), func(w io.Writer) error { return previewStop(w, c.id, plan) }); err != nil {
			return err
		}
	}
	// A broker may exit before its answer is sent. The wait below shows whether it got the request.
	if _, err := c.admin.StopBroker(ctx, &arusv1.StopBrokerRequest{NodeId: c.id}); err != nil && (c.noWait || !errors.Is(err, arus.ErrOutcomeUnknown)) {
		return err
	}
	c.watch.leaving = c.id
	result, summary, err := c.await(ctx, c.stopped(time.Now()), fmt.Sprintf("Stopping broker %d.", c.id), fmt.Sprintf("Broker %d is down.", c.id))
	if err != nil {
		return err
	}
	return c.report(struct {
		brokerChanged
		Stranded           int32 `json:"stranded"`
		ControllerStranded bool  `json:"controller_stranded"`
	}{result, plan.GetStranded(), plan.GetControllerStranded()}, "%s", summary)
}

// stopped is the waitCondition for a broker that was asked to stop. A supervisor may restart it between two polls, so
// the condition fails if the broker is still ready after a while.
func (c *brokerChange) stopped(asked time.Time) waitCondition {
	const beginsToDrainWithin = 10 * time.Second
	return func(_ context.Context, _ *arus.Admin, cluster *clusterView) (bool, error) {
		broker := brokerIn(cluster, c.id)
		if broker.GetState() == arusv1.BrokerState_BROKER_STATE_READY && time.Since(asked) > beginsToDrainWithin {
			return false, fmt.Errorf("broker %d is running; its log shows whether it stopped and something started it again", c.id)
		}
		return !isUp(broker), nil
	}
}
