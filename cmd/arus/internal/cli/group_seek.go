package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) groupSeek() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "seek NAME --to POS",
		Short: "Move a group back or forward, even while it runs",
		Long: `Move a group back or forward, even while it runs. The command shows what would be
repeated and skipped, asks, and then moves to the offsets that it showed.

A move forward skips the records before the position and repeats nothing. A move
back, or to the committed offset, delivers every record from the position on.`,
		Example: `  arus group seek billing --to 2h
  arus group seek billing --to 1042 --topic orders --partition 3`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneGroup(),
	}
	to := positionFlag(cmd, "to", "", "where to move")
	topic, partition := flagval.New("TOPIC", "", flagval.Name), flagval.New("N", "", flagval.AtLeast[int32](0))
	cmd.Flags().Var(topic, "topic", "move only in this topic")
	cmd.Flags().Var(partition, "partition", "move only in this partition of --topic")
	must(cmd.MarkFlagRequired("to"))
	must(cmd.RegisterFlagCompletionFunc("topic", a.topicNames()))
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		if partition.Given() != nil && topic.Given() == nil {
			return usagef("--partition needs --topic")
		}
		return a.seek(ctx, admin, &arusv1.SeekGroupRequest{Name: name, To: to.Get().Proto(), Topic: topic.Get(), Partition: partition.Given()})
	})
	return cmd
}

func (a *app) seek(ctx context.Context, admin *arus.Admin, req *arusv1.SeekGroupRequest) error {
	preview, err := admin.PreviewSeek(ctx, req)
	if errors.Is(err, arus.ErrUpgradeRequired) {
		return a.seekWithoutPreview(ctx, admin, req)
	}
	if err != nil {
		return err
	}
	err = a.confirm("Move group "+req.GetName()+"?", func(w io.Writer) error {
		if err := moveListing.printTable(w, w, each(preview.GetMoves())); err != nil {
			return err
		}
		for _, note := range seekNotes(preview) {
			fmt.Fprintln(w, note)
		}
		return nil
	})
	if err != nil {
		return err
	}
	result, err := admin.ConfirmSeek(ctx, req.GetName(), preview)
	if err != nil {
		return err
	}
	if err := moveListing.print(a, each(result.GetMoves())); err != nil {
		return err
	}
	if a.yes { // Without --yes, the preview has already printed the notes.
		for _, note := range seekNotes(result) {
			a.console.Say("%s", note)
		}
	}
	return nil
}

// seekWithoutPreview seeks without showing the effect first. It is used during an upgrade, while some brokers cannot
// preview a seek.
func (a *app) seekWithoutPreview(ctx context.Context, admin *arus.Admin, req *arusv1.SeekGroupRequest) error {
	risk := "What this repeats and skips is unknown, since not every broker can preview a seek yet. A queue may repeat settled records even on a move forward."
	if err := a.confirmRisks("Move group "+req.GetName()+"?", []string{risk}); err != nil {
		return err
	}
	moves, err := admin.SeekGroup(ctx, req)
	if err != nil {
		return err
	}
	return moveListing.print(a, each(moves))
}

// seekNotes returns what a table of moves does not show, each as a sentence.
func seekNotes(reply *arusv1.SeekGroupResponse) (notes []string) {
	var inFlight, repeated int64
	for _, m := range reply.GetMoves() {
		inFlight += m.GetEffect().GetInFlight()
		repeated += m.GetEffect().GetRepeated()
	}
	if inFlight > 0 {
		notes = append(notes, fmt.Sprintf("Members may still finish %s that they hold.", ui.Count(inFlight, "record")))
	}
	if reply.Redriven == nil {
		notes = append(notes, "Redriven records cannot be counted just now. A seek does not skip them.")
	} else if reply.GetRedriven() > 0 {
		notes = append(notes, fmt.Sprintf("The group still gets %s, which a seek does not skip.", ui.Count(reply.GetRedriven(), "redriven record")))
	}
	if reply.GetDeadLetters() > 0 && repeated > 0 {
		notes = append(notes, fmt.Sprintf("The group keeps its %s, even if it gets the same records again.", ui.Count(reply.GetDeadLetters(), "dead letter")))
	}
	return notes
}

var moveListing = listing[*arusv1.Move]{
	titles: []any{"TOPIC", "PARTITION", "FROM", "TO", "EFFECT"},
	row: func(m *arusv1.Move) []any {
		return []any{m.GetTopic(), m.GetPartition(), committedCell(m.GetFromOffset()), m.GetToOffset(), effectCell(m.GetEffect())}
	},
	object: func(m *arusv1.Move) any { return moveObjectOf(m) },
	empty:  "The group reads no topic.",
}

func effectCell(effect *arusv1.MoveEffect) string {
	if effect == nil {
		return "unknown"
	}
	var parts []string
	if effect.GetRepeated() > 0 {
		parts = append(parts, "repeats "+countCell(effect.GetRepeated(), effect.GetRepeatedAtMost()))
	}
	if effect.GetSkipped() > 0 {
		parts = append(parts, "skips "+countCell(effect.GetSkipped(), effect.GetSkippedAtMost()))
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}

type moveObject struct {
	Topic      string        `json:"topic"`
	Partition  int32         `json:"partition"`
	FromOffset int64         `json:"from_offset"`
	ToOffset   int64         `json:"to_offset"`
	Effect     *effectObject `json:"effect"`
}

type effectObject struct {
	Repeated       int64 `json:"repeated"`
	RepeatedAtMost bool  `json:"repeated_at_most"`
	Skipped        int64 `json:"skipped"`
	SkippedAtMost  bool  `json:"skipped_at_most"`
	InFlight       int64 `json:"in_flight"`
}

func moveObjectOf(m *arusv1.Move) moveObject {
	object := moveObject{Topic: m.GetTopic(), Partition: m.GetPartition(), FromOffset: m.GetFromOffset(), ToOffset: m.GetToOffset()}
	if e := m.GetEffect(); e != nil {
		object.Effect = &effectObject{e.GetRepeated(), e.GetRepeatedAtMost(), e.GetSkipped(), e.GetSkippedAtMost(), e.GetInFlight()}
	}
	return object
}
