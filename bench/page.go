package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"text/template"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"github.com/arusmq/arus/bench/broker"
)

//go:embed comparison.md.tmpl
var pageTemplate string

func table(rows []row) string {
	var text strings.Builder
	text.WriteString("| Work | Arus | Against | Its figure | Ratio | Target | |\n|---|---|---|---|---|---|---|\n")
	for _, r := range rows {
		verdict := "**missed**"
		if r.met() {
			verdict = "met"
		}
		ratio := spread(r.ratios, twoDecimals, "×")
		if r.tied() {
			ratio += ", a tie"
		}
		unit := " " + r.measure.unit
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s | %v× | %s |\n", r.work, spread(r.ours, r.measure.number, unit),
			rivals[r.rival], spread(r.theirs, r.measure.number, unit), ratio, r.ratio, verdict)
	}
	return text.String()
}

// list gives rows that have no target.
func list(rows []row) string {
	var text strings.Builder
	for _, r := range rows {
		unit := " " + r.measure.unit
		fmt.Fprintf(&text, "- %s: %s, which is %s its %s when not compacting.\n", r.work, spread(r.ours, r.measure.number, unit),
			spread(r.ratios, twoDecimals, "×"), spread(r.theirs, r.measure.number, unit))
	}
	return text.String()
}

func twoDecimals(v float64) string { return fmt.Sprintf("%.2f", v) }

func spread(s series, number func(float64) string, unit string) string {
	return fmt.Sprintf("%s%s (%s–%s)", number(s.median()), unit, number(slices.Min(s)), number(slices.Max(s)))
}

func writePage(dir string, rows, forScale []row) error {
	machine, err := describeMachine()
	if err != nil {
		return err
	}
	var page bytes.Buffer
	if err := template.Must(template.New("").Parse(pageTemplate)).Execute(&page, map[string]any{
		"Table": table(rows), "ForScale": list(forScale), "Machine": machine, "Runs": *runs, "WarmUps": *warmUps, "Duration": *duration,
	}); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "comparison.md"), page.Bytes(), 0o644),
		os.WriteFile(filepath.Join(dir, "comparison.svg"), chart(rows), 0o644))
}

func describeMachine() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cores, coresErr := proc.CPUInfo()
	memory, memoryErr := proc.Meminfo()
	kernel, kernelErr := exec.Command("uname", "-sr").Output()
	disk, diskErr := exec.Command("findmnt", "--noheadings", "--output", "FSTYPE", "--target", *scratch).Output()
	java, javaErr := broker.Java("--version").Output()
	if err := cmp.Or(coresErr, memoryErr, kernelErr, diskErr, javaErr); err != nil {
		return "", fmt.Errorf("describe the machine: %w", err)
	}
	words := func(text []byte, n int) string { return strings.Join(strings.Fields(string(text))[:n], " ") }
	return fmt.Sprintf("%d cores of %s, %s of memory, %s, %s, %s and %s", runtime.NumCPU(), cores[0].ModelName,
		humanize.IBytes(*memory.MemTotalBytes), words(disk, 1), words(kernel, 2), runtime.Version(), words(java, 2)), nil
}
