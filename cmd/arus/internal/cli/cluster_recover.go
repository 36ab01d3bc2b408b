package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) clusterRecover() *cobra.Command {
	return &cobra.Command{
		Use:   "recover",
		Short: "Go on without brokers that are lost for good, when no majority is left",
		Long: `Give up the data of every broker that is down, and bring back what has no majority
without them. Acknowledged records may be lost, so first start every broker that still can.`,
		Example: "  arus cluster recover",
		Args:    arguments(),
		RunE:    a.withAdmin(func(ctx context.Context, admin *arus.Admin, _ string) error { return a.recoverCluster(ctx, admin) }),
	}
}

func (a *app) recoverCluster(ctx context.Context, admin *arus.Admin) error {
	plan, err := admin.RecoverCluster(ctx, &arusv1.RecoverClusterRequest{DryRun: true})
	if err != nil {
		return err
	}
	if !plan.GetController() && plan.GetRestored()+plan.GetEmptied() == 0 {
		return a.report(recoveryObjectOf(nil), "Nothing has lost its majority, so nothing was changed.")
	}
	if err := a.confirm("Recover the cluster?", func(w io.Writer) error { return previewRecover(w, plan) }); err != nil {
		return err
	}
	watch, err := a.watchCluster(ctx, admin)
	if err != nil {
		return err
	}
	done := a.working("Recovering")
	// The request names the lost brokers, so that it fails if the set of brokers that are down has changed since the
	// preview.
	recovery, err := admin.RecoverCluster(ctx, &arusv1.RecoverClusterRequest{Lost: plan.GetLost()})
	done()
	if err != nil {
		return err
	}
	if err := watch.await(ctx, "Electing leaders.", leadersElected(time.Now())); err != nil {
		return err
	}
	if watch.view.GetOffline() > 0 {
		a.console.Say("Still offline: %s, which `arus cluster status` lists.", ui.Count(watch.view.GetOffline(), "partition"))
	}
	summary := fmt.Sprintf("Recovered: %s restored, %d emptied.", ui.Count(recovery.GetRestored(), "partition"), recovery.GetEmptied())
	if lost := recovery.GetLost(); len(lost) > 0 {
		summary += fmt.Sprintf(" Start %s again with no data, or use `arus cluster remove`.", brokerList(lost))
	}
	return a.report(recoveryObjectOf(recovery), "%s", summary)
}

// leadersElected is the waitCondition for a recovery. A recovery leaves a damaged partition offline, so it waits for
// partitions only for a limited time.
func leadersElected(recovered time.Time) waitCondition {
	const electedWithin = 10 * time.Second
	return func(_ context.Context, _ *arus.Admin, cluster *clusterView) (bool, error) {
		return cluster.GetController() != 0 && cluster.GetCoordinator() != 0 &&
			(cluster.GetOffline() == 0 || time.Since(recovered) > electedWithin), nil
	}
}
