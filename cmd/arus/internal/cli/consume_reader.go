package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/shell"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
)

// runReader consumes with no group.
func (a *app) runReader(ctx context.Context, client *arus.Client, f *consumeFlags) error {
	filters, err := f.readerFilters()
	if err != nil {
		return err
	}
	config := arus.ReaderConfig{Topics: []string{f.topic}, From: f.from.Get(), Filters: filters, StopAtEnd: !f.follow, OnGap: a.sayGap}
	if partition := f.partition.Given(); partition != nil {
		config.Partitions = []int32{*partition}
	}
	var held []heldRange
	if !f.follow {
		held = awaitTransactions(ctx, client.Admin(), f.topic, f.partition.Given())
	}
	reader, err := client.NewReader(ctx, config)
	if err != nil {
		return err
	}
	defer reader.Close()

	out, failed := a.newSink(f), 0
	for n := int64(0); err == nil && (f.max.Given() == nil || n < f.max.Get()); n++ {
		var r *arus.Record
		if r, err = reader.Next(ctx); err == nil {
			err = out.put(ctx, r)
		}
		if _, ok := errors.AsType[*shell.Failure](err); ok {
			a.console.Say("a record failed: topic=%s partition=%d offset=%d error=%v", r.Topic, r.Partition, r.Offset, err)
			failed, err = failed+1, nil
		}
		if err == nil && !reader.Buffered() {
			err = cmp.Or(out.flush(), ctx.Err())
		}
	}
	if errors.Is(err, io.EOF) {
		defer a.sayHeldBack(held) // It comes after the records.
		err = nil
	}
	if err = cmp.Or(out.flush(), err); err == nil && failed > 0 {
		return fmt.Errorf("the command failed for %s; with --group, failed records are tried again and kept", ui.Count(failed, "record"))
	}
	return err
}

func (f *consumeFlags) readerFilters() ([]arus.Filter, error) {
	filter, err := f.filter.filter()
	if err != nil || !f.filtered() {
		return nil, err
	}
	filter.Route = f.route.Get()
	_, err = checkFilter(filter.Proto())
	return []arus.Filter{filter}, err
}
