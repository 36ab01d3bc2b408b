package cli

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	"github.com/arusmq/arus/partitions"
)

type reportObject struct {
	Dir       string `json:"dir"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	State     string `json:"state"`
	offsetsObject
	Records   int64           `json:"records"`
	Bytes     int64           `json:"bytes"`
	Removed   int64           `json:"removed_records,omitempty"`
	TornBytes int64           `json:"torn_bytes"`
	Journaled int64           `json:"journaled_records"`
	Segments  []segmentObject `json:"segments"`
	Damage    []damageObject  `json:"damage"`
	Gaps      []offsetsObject `json:"gaps"`
	Error     *string         `json:"error"`
}

type offsetsObject struct {
	StartOffset int64 `json:"start_offset"`
	EndOffset   int64 `json:"end_offset"`
}

func offsetsObjectOf(o partitions.Offsets) offsetsObject { return offsetsObject{o.From, o.To} }

type segmentObject struct {
	File string `json:"file"`
	offsetsObject
	Records     int64 `json:"records"`
	Bytes       int64 `json:"bytes"`
	IndexIntact bool  `json:"index_intact"`
}

type damageObject struct {
	File     string        `json:"file"`
	Position int64         `json:"position"`
	Bytes    int64         `json:"bytes"`
	Cause    string        `json:"cause"`
	Lost     offsetsObject `json:"lost"`
	SavedTo  string        `json:"saved_to"`
}

func reportObjectOf(r partitions.Report) any {
	o := reportObject{
		Dir: r.Dir, Topic: r.ID.Topic, Partition: r.ID.Partition, State: stateOf(r),
		offsetsObject: offsetsObject{r.Start.Offset, r.End.Offset},
		Records:       r.Records, Bytes: r.Size, TornBytes: r.TornBytes, Journaled: r.Journaled,
		Segments: mapped(r.Segments, func(s partitions.SegmentReport) segmentObject {
			return segmentObject{s.File, offsetsObjectOf(s.Offsets), s.Records, s.Size, s.IndexIntact}
		}),
		Damage: mapped(r.Damage, func(d partitions.Damage) damageObject {
			return damageObject{d.File, d.Position, d.Size, d.Cause, offsetsObjectOf(d.Lost), d.SavedTo}
		}),
		Gaps: mapped(r.Holes, offsetsObjectOf), Removed: r.Removed,
	}
	if r.Err != nil {
		o.Error = new(r.Err.Error())
	}
	return o
}

func stateOf(r partitions.Report) string {
	switch {
	case r.Repaired:
		return "repaired"
	case len(r.Damage) > 0:
		return "damaged"
	case r.Err != nil:
		return "unreadable"
	}
	return "ok"
}

var reportListing = listing[partitions.Report]{
	titles: []any{"PARTITION", "START", "END", "RECORDS", "SEGMENTS", "SIZE", "STATE"},
	row: func(r partitions.Report) []any {
		state := stateOf(r)
		if len(r.Holes) > 0 {
			state += ", with " + ui.Count(len(r.Holes), "gap") + " from a repair"
		}
		if r.Removed > 0 {
			state += ", with " + ui.Count(r.Removed, "record") + " compacted or erased"
		}
		if r.TornBytes > 0 {
			state += ", ends in an unfinished write"
		}
		if r.Journaled > 0 {
			state += ", with " + ui.Count(r.Journaled, "record") + " more in the journal"
		}
		if r.Err != nil {
			state += ": " + r.Err.Error()
		}
		return []any{filepath.Base(r.Dir), r.Start.Offset, r.End.Offset, r.Records, len(r.Segments), ui.Bytes(r.Size), state}
	},
	object: reportObjectOf,
	empty:  "The folder has no partitions.",
}

func (a *app) printReports(reports []partitions.Report) error {
	if err := reportListing.print(a, each(reports)); err != nil || a.json() || len(damaged(reports)) == 0 {
		return err
	}
	fmt.Fprintln(a.stdout)
	return printDamage(a.stdout, reports)
}

func printDamage(w io.Writer, reports []partitions.Report) error {
	table := ui.NewTable(w, "FILE", "AT BYTE", "BYTES", "LOST OFFSETS", "CAUSE")
	for _, r := range reports {
		for _, d := range r.Damage {
			lost, cause := "none", d.Cause
			if d.Lost.Count() > 0 {
				lost = fmt.Sprintf("%d to %d", d.Lost.From, d.Lost.To-1)
			}
			if d.SavedTo != "" {
				cause += "; saved to " + d.SavedTo
			}
			table.Row(d.File, d.Position, d.Size, lost, cause)
		}
	}
	return table.Flush()
}
