package main

import (
	"bytes"
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

func TestLossesShowAsPlainlyAsWins(t *testing.T) {
	all := results{}
	for i, ours := range []float64{3e6, 1e6, 2e6} {
		all.add("c", "arus", figures{produced: ours, p99: 8})
		all.add("c", "kafka", figures{produced: 1e6, p99: float64(2 + i)})
	}
	rows := all.compare([]target{{"In", "c", produced, "arus", "kafka", 2}, {"Late <", "c", p99, "arus", "kafka", 0.5}, {"Not run", "c", produced, "arus", "nats", 1}})
	want := []string{
		"| In | 2,000 k/s (1,000–3,000) | Kafka | 1,000 k/s (1,000–1,000) | 2.00× (1.00–3.00) | 2× | met |",
		"| Late < | 8 ms (8–8) | Kafka | 3 ms (2–4) | 0.38× (0.25–0.50) | 0.5× | **missed** |",
		"",
	}
	if got := strings.Split(table(rows), "\n")[2:]; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
	svg := chart(rows)
	if err := xml.Unmarshal(svg, new(any)); err != nil || bytes.Contains(svg, []byte("%!")) || !bytes.Contains(svg, []byte("0.38×, missed")) {
		t.Fatalf("%v in the chart:\n%s", err, svg)
	}
}

func TestRunsThatWentBothWaysAreATie(t *testing.T) {
	all := results{}
	for _, ours := range []float64{7e5, 1.09e6, 1.13e6} {
		all.add("c", "arus", figures{produced: ours})
		all.add("c", "kafka", figures{produced: 1e6})
	}
	if got := table(all.compare([]target{{"In", "c", produced, "arus", "kafka", 1}})); !strings.Contains(got, "| 1.09× (0.70–1.13), a tie |") {
		t.Fatalf("got %s", got)
	}
}

// A slip in a name would drop a row from the page.
func TestEveryTargetHasItsEntries(t *testing.T) {
	for _, want := range slices.Concat(targets, yardsticks) {
		for _, name := range []string{want.entry, want.rival} {
			if rivals[want.rival] == "" || !slices.ContainsFunc(contests, func(c contest) bool {
				return c.name == want.contest && slices.ContainsFunc(c.entries, func(e entry) bool { return e.name == name })
			}) {
				t.Errorf("%s: there is no %s/%s", want.work, want.contest, name)
			}
		}
	}
}
