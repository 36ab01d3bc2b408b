package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (a *app) topicErase() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase NAME --key KEY",
		Short: "Erase every record of one key from a topic",
		Long: `Erase the records that have one key, with their dead letters and their redriven and scheduled
copies. The command counts them, asks, and then waits until no broker that is up has one in any
file. A broker that is down erases them when it is back. Other records keep their offsets.`,
		Example: `  arus topic erase orders --key customer-1042
  arus topic erase orders --key-base64 AAAEEg== --yes`,
		Args:              arguments("NAME"),
		ValidArgsFunction: a.oneTopic(),
	}
	req := new(arusv1.EraseKeyRequest)
	keyFlags(cmd.Flags(), "erase the records with this `KEY`", func(key []byte) error {
		if req.KeyForm != nil {
			return errors.New("erase one key at a time")
		}
		req.KeyForm = &arusv1.EraseKeyRequest_KeyBase64{KeyBase64: key}
		return nil
	})
	cmd.RunE = a.withAdmin(func(ctx context.Context, admin *arus.Admin, name string) error {
		if req.KeyForm == nil {
			return usagef("say whose records to erase, with --key or --key-base64")
		}
		req.Name = name
		return a.erase(ctx, admin, req)
	})
	return cmd
}

type erasureObject struct {
	Name        string   `json:"name"`
	Records     int64    `json:"records"`
	Copies      int64    `json:"copies"`
	Scheduled   int64    `json:"scheduled,omitempty"`
	BrokersDown []uint64 `json:"brokers_down"`
}

func (a *app) erase(ctx context.Context, admin *arus.Admin, req *arusv1.EraseKeyRequest) error {
	name := req.GetName()
	err := a.confirm(fmt.Sprintf("Erase the key %.200q from topic %s?", req.GetKeyBase64(), name), func(w io.Writer) error {
		done := a.working("Reading " + name)
		preview, err := admin.EraseKey(ctx, &arusv1.EraseKeyRequest{Name: name, KeyForm: req.KeyForm, DryRun: true})
		done()
		if err != nil {
			return err
		}
		req.TopicId = preview.GetTopicId()
		_, err = fmt.Fprintf(w, "This erases %s for good, whether or not groups have processed them.\n"+
			"It also erases the key's deleted records that are still in some file, which are not counted.\n", erasedText(preview))
		return err
	})
	if err != nil {
		return err
	}
	done := a.working("Erasing the key from " + name)
	reply, err := admin.EraseKey(ctx, req)
	done()
	if err != nil {
		return err
	}
	for _, node := range reply.GetBrokersDown() {
		a.console.Say("Broker %d is down, so its disk still has its copies. It erases them when it is back, and serves none.", node)
	}
	if reply.GetRecords()+reply.GetCopies()+reply.GetScheduled() == 0 {
		a.console.Say("No record had the key %.200q. If you expected some, check how it is spelled.", req.GetKeyBase64())
	}
	object := erasureObject{name, reply.GetRecords(), reply.GetCopies(), reply.GetScheduled(), idArray(reply.GetBrokersDown())}
	return a.report(object, "Erased %s from topic %s.", erasedText(reply), name)
}

func erasedText(reply *arusv1.EraseKeyResponse) string {
	text := ui.Count(reply.GetRecords(), "record")
	if reply.GetCopies() > 0 {
		text += " and " + ui.Count(reply.GetCopies(), "dead-lettered or redriven record")
	}
	if reply.GetScheduled() > 0 {
		text += " and " + ui.Count(reply.GetScheduled(), "scheduled record")
	}
	return text
}
