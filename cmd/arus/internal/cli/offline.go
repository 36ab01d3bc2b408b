package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	"github.com/arusmq/arus/partitions"
)

var folders = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect DIR",
		Short: "Verify every checksum in a data folder or a partition's folder",
		Long: `Verify every checksum in a data folder or a partition's folder, and exit 1 if
anything is damaged. It changes nothing, and may run beside a broker.`,
		Example: `  arus inspect arus-data
  arus inspect arus-data/orders-0 --output json`,
		Args:              arguments("DIR"),
		ValidArgsFunction: folders,
		RunE: func(_ *cobra.Command, args []string) error {
			options, done := a.scanProgress("Inspecting")
			reports, err := partitions.Inspect(args[0], options)
			done()
			if err != nil {
				return err
			}
			if err := a.printReports(reports); err != nil {
				return err
			}
			if n := len(damaged(reports)); n > 0 {
				return fmt.Errorf("found damage in %s; a replica with peers is rebuilt from them, and for any other, stop the broker and run `arus repair %s`", ui.Count(n, "partition"), args[0])
			}
			return firstError(reports)
		},
	}
}

func (a *app) repairCommand() *cobra.Command {
	var consent partitions.RepairOptions
	cmd := &cobra.Command{
		Use:   "repair DIR",
		Short: "Give up damaged records, so that their partition can be read again",
		Long: `Give up the damaged records in a data folder or a partition's folder. The broker
must be stopped. The damaged bytes are kept in side files, every other record
keeps its offset, and consumers are told of the gap.

A replica that has peers is refused: start the broker, and they rebuild it.`,
		Example:           "  arus repair arus-data/orders-0",
		Args:              arguments("DIR"),
		ValidArgsFunction: folders,
		RunE:              func(_ *cobra.Command, args []string) error { return a.repair(args[0], consent) },
	}
	cmd.Flags().BoolVar(&consent.BrokerState, "broker-state", false, "also repair the broker's own logs and its journal, which may lose recent records or changes to topics and group offsets")
	cmd.Flags().BoolVar(&consent.LastCopy, "last-copy", false, "also repair replicas that have peers, when every peer is lost or has the same damage")
	return cmd
}

func (a *app) repair(dir string, options partitions.RepairOptions) error {
	pass := func(what string, dryRun bool) ([]partitions.Report, error) {
		progress, done := a.scanProgress(what)
		defer done()
		options.InspectOptions, options.DryRun = progress, dryRun
		return cluster.Repair(dir, options)
	}
	if !a.yes {
		found, err := pass("Inspecting", true)
		if err != nil {
			return err
		}
		found = slices.DeleteFunc(damaged(found), func(r partitions.Report) bool { return r.Err != nil })
		// If nothing is damaged there is nothing to confirm. The repair still runs, since an interrupted repair might
		// need finishing.
		if len(found) > 0 {
			if err := a.confirm("Repair "+dir+"?", func(w io.Writer) error { return previewRepair(w, found) }); err != nil {
				return err
			}
		}
	}
	reports, err := pass("Repairing", false)
	if err != nil {
		return err
	}
	if err := a.printReports(reports); err != nil {
		return err
	}
	return firstError(reports)
}

func previewRepair(w io.Writer, reports []partitions.Report) error {
	var lost int64
	more := ""
	for _, r := range reports {
		if r.ID.Topic == "" {
			more = ", and any that were only in the journal's damaged part. Every partition skips the offsets that those may have had"
		}
		for _, d := range r.Damage {
			lost += d.Lost.Count()
		}
	}
	if err := printDamage(w, reports); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "This gives up %s%s. The damaged bytes are kept in side files.\n", ui.Count(lost, "record"), more)
	return err
}

func (a *app) scanProgress(what string) (options partitions.InspectOptions, done func()) {
	var read, total atomic.Int64
	options.Progress = func(n, of int64) error {
		read.Store(n)
		total.Store(of)
		return nil
	}
	return options, a.console.Progress(func() string {
		return fmt.Sprintf("%s: %s of %s", what, ui.Bytes(read.Load()), ui.Bytes(total.Load()))
	})
}

func damaged(reports []partitions.Report) []partitions.Report {
	return slices.DeleteFunc(slices.Clone(reports), func(r partitions.Report) bool { return len(r.Damage) == 0 })
}

func firstError(reports []partitions.Report) error {
	for _, r := range reports {
		switch {
		case errors.Is(r.Err, partitions.ErrBrokerState):
			return fmt.Errorf("%s: %w; add --broker-state to give it", r.Dir, r.Err)
		case errors.Is(r.Err, partitions.ErrHasPeers) && r.BrokerState:
			return fmt.Errorf("%s: %w; start the broker with an empty data folder, and they rebuild it, or add --last-copy if they are lost", r.Dir, r.Err)
		case errors.Is(r.Err, partitions.ErrHasPeers):
			return fmt.Errorf("%s: %w; start the broker, and they rebuild the replica, or add --last-copy if none of them can", r.Dir, r.Err)
		case errors.Is(r.Err, partitions.ErrMayHavePeers):
			return fmt.Errorf("%s: %w; add --last-copy if none has", r.Dir, r.Err)
		case r.Err != nil:
			return fmt.Errorf("%s: %w", r.Dir, r.Err)
		}
	}
	return nil
}
