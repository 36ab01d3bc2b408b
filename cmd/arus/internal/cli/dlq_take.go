package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A letterChoice is the dead letters that a redrive or a purge is to take.
type letterChoice struct {
	group     string
	offsets   []int64
	selection *arusv1.DeadLetterSelection
	topicID   string // the id of the dead-letter topic at the time of the preview
	previewed int64  // how many dead letters the user agreed to
}

// choiceFlags declares the flags of a redrive or a purge, and returns a function that reads them.
func choiceFlags(cmd *cobra.Command) func(group string) (*letterChoice, error) {
	var offsets []int64
	cmd.Flags().Func("offset", "take only the dead letter at offset `N`, as dlq list shows it; may be repeated", func(s string) error {
		offset, err := flagval.AtLeast[int64](0)(s)
		if !slices.Contains(offsets, offset) {
			offsets = append(offsets, offset)
		}
		return err
	})
	conditions := newLetterFlags(cmd)
	return func(group string) (*letterChoice, error) {
		filter := conditions.filter()
		switch {
		case filter == nil:
			return &letterChoice{group: group, offsets: offsets}, nil
		case len(offsets) > 0:
			return nil, usagef("--offset names dead letters by itself; leave out the other conditions")
		}
		return &letterChoice{group: group, selection: &arusv1.DeadLetterSelection{Filter: filter}}, nil
	}
}

func (c *letterChoice) all() bool { return len(c.offsets) == 0 && c.selection == nil }

// goneSince returns a sentence for the user if fewer dead letters were taken than the preview showed, and otherwise "".
func (c *letterChoice) goneSince(taken int64) string {
	if taken >= c.previewed {
		return ""
	}
	return fmt.Sprintf(" Since the preview, something else had taken %d of the %d.", c.previewed-taken, c.previewed)
}

// previewLetters prints what a choice would take, asks, and then limits the choice to what it showed. sentence must
// have a %s, for the description of the dead letters.
func (a *app) previewLetters(ctx context.Context, admin *arus.Admin, choice *letterChoice, sentence, question string) error {
	if a.yes {
		return nil
	}
	filter := choice.selection.GetFilter()
	counted, err := a.countLetters(ctx, admin, &arusv1.CountDeadLettersRequest{Group: choice.group, Filter: filter})
	if errors.Is(err, arus.ErrUpgradeRequired) && filter == nil {
		return fmt.Errorf("%w, or pass --yes to go ahead with no preview", err)
	}
	if err != nil {
		return err
	}
	what := ui.Count(counted.GetCount(), "dead letter")
	if len(choice.offsets) > 0 {
		if err := checkOffsets(ctx, admin, choice); err != nil {
			return err
		}
		choice.topicID = counted.GetSelection().GetTopicId()
		what = fmt.Sprintf("the offsets %v of %s", choice.offsets, what)
	} else {
		choice.selection, choice.previewed = counted.GetSelection(), counted.GetCount()
		if choice.previewed == 0 {
			return nil
		}
	}
	return a.confirm(question, func(w io.Writer) error {
		_, err := fmt.Fprintf(w, sentence+"\n", what)
		return err
	})
}

// checkOffsets fails unless there is a dead letter at each chosen offset, so that the preview lists only dead letters
// that exist.
func checkOffsets(ctx context.Context, admin *arus.Admin, choice *letterChoice) error {
	at := func(offset int64) *arusv1.Position {
		return &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}
	}
	for _, offset := range choice.offsets {
		filter := &arusv1.DeadLetterFilter{Since: at(offset), Until: at(offset + 1)}
		counted, err := admin.CountDeadLetters(ctx, &arusv1.CountDeadLettersRequest{Group: choice.group, Filter: filter})
		if err != nil {
			return err
		}
		if counted.GetCount() == 0 {
			return fmt.Errorf("group %q has no dead letter at offset %d; `arus dlq list` shows those there are", choice.group, offset)
		}
	}
	return nil
}

func (a *app) dlqRedrive() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive GROUP",
		Short: "Give dead letters back to their group, and to no other",
		Long: `Give dead letters back to their group, and to no other.

At a terminal it counts them first and asks, unless it is given --offset or --yes.
It then takes those that it counted, and none that arrived later.`,
		Example: `  arus dlq redrive billing
  arus dlq redrive billing --error timeout --since 2h
  arus dlq redrive billing --offset 3 --offset 7`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
	}
	readChoice := choiceFlags(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
		choice, err := readChoice(group)
		if err != nil {
			return err
		}
		if len(choice.offsets) == 0 && ui.IsTerminal(a.stdin) { // A redrive loses nothing, so a script is not asked.
			if err := a.previewLetters(ctx, admin, choice, "This gives %s back, with fresh attempts.", "Redrive to group "+group+"?"); err != nil {
				return err
			}
		}
		done := a.working("Redriving the dead letters of " + group)
		n, err := admin.RedriveDeadLetters(ctx, &arusv1.RedriveDeadLettersRequest{
			Group: group, Offsets: choice.offsets, All: choice.all(), Selection: choice.selection,
		})
		done()
		if err != nil {
			return err
		}
		return a.report(map[string]any{"group": group, "redriven": n}, "Gave %s back to group %s.%s", ui.Count(n, "dead letter"), group, choice.goneSince(n))
	})
	return cmd
}

func (a *app) dlqPurge() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge GROUP",
		Short: "Discard dead letters",
		Long: `Discard dead letters.

It counts them first and asks, unless it is given --yes.
It then takes those that it counted, and none that arrived later.`,
		Example: `  arus dlq purge billing --offset 3
  arus dlq purge billing --key customer-7
  arus dlq purge billing --until 30d --yes`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
	}
	readChoice := choiceFlags(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
		choice, err := readChoice(group)
		if err != nil {
			return err
		}
		if err := a.previewLetters(ctx, admin, choice, "This discards %s.", "Purge from group "+group+"?"); err != nil {
			return err
		}
		done := a.working("Purging the dead letters of " + group)
		n, err := admin.PurgeDeadLetters(ctx, &arusv1.PurgeDeadLettersRequest{
			Group: group, Offsets: choice.offsets, All: choice.all(), Selection: choice.selection, TopicId: choice.topicID,
		})
		done()
		if err != nil {
			return err
		}
		return a.report(map[string]any{"group": group, "purged": n}, "Discarded %s of group %s.%s", ui.Count(n, "dead letter"), group, choice.goneSince(n))
	})
	return cmd
}
