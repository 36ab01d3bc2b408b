package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

type letterCountObject struct {
	Group           string             `json:"group"`
	Count           int64              `json:"count"`
	Errors          []errorCountObject `json:"errors"`
	WithOtherErrors int64              `json:"with_other_errors"`
}

type errorCountObject struct {
	Error   string `json:"error"`
	Count   int64  `json:"count"`
	AtLeast bool   `json:"at_least"`
}

func (a *app) dlqCount() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "count GROUP",
		Short: "Count dead letters by their error",
		Long:  "Count dead letters by their error, for the 100 most frequent. The table shortens long text; JSON has all of it.",
		Example: `  arus dlq count billing
  arus dlq count billing --since 2h`,
		Args:              arguments("GROUP"),
		ValidArgsFunction: a.oneGroup(),
	}
	conditions := newLetterFlags(cmd)
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, group string) error {
		counted, err := a.countLetters(ctx, admin, &arusv1.CountDeadLettersRequest{Group: group, Filter: conditions.filter(), ByError: true})
		if err != nil {
			return err
		}
		if !a.json() {
			return a.printErrorCounts(counted)
		}
		errors := mapped(counted.GetErrors(), func(e *arusv1.ErrorCount) errorCountObject {
			return errorCountObject{Error: e.GetError(), Count: e.GetCount(), AtLeast: e.GetAtLeast()}
		})
		return a.printJSON(letterCountObject{Group: group, Count: counted.GetCount(), Errors: errors, WithOtherErrors: counted.GetWithOtherErrors()})
	})
	return cmd
}

func (a *app) countLetters(ctx context.Context, admin *arus.Admin, req *arusv1.CountDeadLettersRequest) (*arusv1.CountDeadLettersResponse, error) {
	done := a.working("Counting the dead letters of " + req.GetGroup())
	defer done()
	return admin.CountDeadLetters(ctx, req)
}

func (a *app) printErrorCounts(counted *arusv1.CountDeadLettersResponse) error {
	if counted.GetCount() == 0 {
		a.console.Say("%s", noLetters(counted.GetSelection().GetFilter()))
		return nil
	}
	table := ui.NewTable(a.stdout, "COUNT", "ERROR")
	for _, e := range counted.GetErrors() {
		count := fmt.Sprint(e.GetCount())
		if e.GetAtLeast() {
			count = "at least " + count
		}
		table.Row(count, ui.Clip(e.GetError(), 2*cellWidth))
	}
	if others := counted.GetWithOtherErrors(); others > 0 {
		table.Row(others, "(other errors, too many to list)")
	}
	if err := table.Flush(); err != nil {
		return err
	}
	a.console.Say("%s in all.", ui.Count(counted.GetCount(), "dead letter"))
	return nil
}
