package view

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/reporting/phrase"
	"github.com/taenv/taenv/internal/reporting/summary"
	"github.com/taenv/taenv/internal/text"
)

// How many distinct failures and reasons to skip are spelled out, and how many failing rows a large job lists.
const maxVerdicts, maxFailingRows = 10, 10

// verdict is a check's status, where anything that this release does not know counts as skipped.
func verdict(c report.Check) report.CheckStatus {
	if c.Status == report.Passed || c.Status == report.Failed {
		return c.Status
	}
	return report.Skipped
}

// tally counts checks by verdict.
type tally map[report.CheckStatus]int

// checks describes the outcome of ta-launch check: failures, a row for each rank and device, and what was skipped.
func (v *View) checks(names []string) {
	failing, shown := v.verdicts(names, report.Failed, Bad, "FAILED")
	v.Lead = append(v.Lead, shown...)
	_, v.Notes = v.verdicts(names, report.Skipped, Caution, "Skipped")
	totals, all := v.checkTotals(names)
	result := Finding{Tone: Good, Label: "Result", Text: fmt.Sprintf("%s failed, %s passed, %s skipped",
		text.Number(all[report.Failed]), text.Number(all[report.Passed]), text.Number(all[report.Skipped]))}
	switch {
	case all[report.Failed] > 0 || len(v.Lead) > 0:
		result.Tone = Bad
	case all[report.Skipped] > 0:
		result.Tone = Caution
	}
	v.Lead = append(v.Lead, result)
	if !v.Large {
		v.addGrid(v.checkGrid("", names))
		return
	}
	for _, row := range failing {
		if len(v.Listed) < maxFailingRows && !slices.Contains(v.Listed, row) {
			v.Listed = append(v.Listed, row)
		}
	}
	v.addGrid(v.checkGrid("The first ranks that failed", names))
	v.addGrid(totals)
}

// verdicts returns the rows that have a check of one status, and a sentence for each distinct detail.
func (v *View) verdicts(names []string, status report.CheckStatus, tone Tone, label string) ([]*summary.Row, []Finding) {
	// A rank's checks that end alike share a sentence, so that a dead GPU is one line.
	type kind struct{ names, detail string }
	kinds := buckets(v.Job.Rows, func(row *summary.Row, put func(kind)) {
		var own []kind
		for _, name := range names {
			c := summary.FindCheck(row.Device, name)
			if verdict(c) != status {
				continue
			}
			if i := slices.IndexFunc(own, func(k kind) bool { return k.detail == c.Detail }); i >= 0 {
				own[i].names += ", " + name
			} else {
				own = append(own, kind{name, c.Detail})
			}
		}
		for _, k := range own {
			put(k)
		}
	})
	var findings []Finding
	shown := v.limit(len(kinds), maxVerdicts)
	for _, k := range kinds[:shown] {
		who := v.who(k.items)
		if len(k.items) == len(v.Job.Rows) && status != report.Failed {
			who = "every rank"
		} else if d := k.items[0].Device; len(k.items) == 1 && d != nil && !v.onHost() {
			who += ", GPU " + strconv.Itoa(d.Ordinal)
		}
		text := who + ": " + sentence(k.key.names)
		if k.key.detail != "" {
			text += ": " + sentence(k.key.detail)
		}
		findings = append(findings, Finding{Tone: tone, Label: label, Text: text})
	}
	if rest := kinds[shown:]; len(rest) > 0 {
		findings = append(findings, Finding{Tone: tone, Label: label, Text: v.who(itemsOf(rest)) + ", for " + text.Count(len(rest), "other reason")})
	}
	return itemsOf(kinds), findings
}

func (v *View) checkGrid(title string, names []string) Grid {
	g := Grid{Title: title, Columns: append(identity(), Column{Name: "Device", Wraps: true, DropOrder: 1})}
	for _, name := range names {
		hasRate := slices.ContainsFunc(v.Listed, func(row *summary.Row) bool { return summary.FindCheck(row.Device, name).BytesPerSecond > 0 })
		g.Columns = append(g.Columns, Column{Name: word(name), Right: hasRate})
		// A column that says the same of every row, and no failure, can go when room is short.
		if len(v.Listed) > 0 && !hasRate {
			first := verdict(summary.FindCheck(v.Listed[0].Device, name))
			if first != report.Failed && !slices.ContainsFunc(v.Listed, func(row *summary.Row) bool { return verdict(summary.FindCheck(row.Device, name)) != first }) {
				g.Columns[len(g.Columns)-1].DropOrder = 2
				if first == report.Skipped || slices.Contains([]string{"unified", "device", "pinned", "coverage"}, name) {
					g.Columns[len(g.Columns)-1].DropOrder = 3
				}
			}
		}
	}
	for _, row := range v.Listed {
		cells := append(v.identify(row), Cell{})
		if len(v.Job.Models) > 1 && row.Device != nil {
			cells[len(cells)-1] = plain(row.Device.Name)
		}
		for _, name := range names {
			cells = append(cells, checkCell(summary.FindCheck(row.Device, name)))
		}
		g.Rows = append(g.Rows, cells)
	}
	return g
}

// checkCell is terse, so that all of a rank's checks fit on a line. A check that passed shows its rate if it has one.
func checkCell(c report.Check) Cell {
	switch {
	case verdict(c) == report.Skipped:
		return Cell{Text: "skip", Tone: Caution}
	case c.Status == report.Failed:
		return Cell{Text: "FAILED", Tone: Bad}
	case c.BytesPerSecond > 0:
		return Cell{Text: phrase.Rate(c.BytesPerSecond), Tone: Good}
	}
	return Cell{Text: "ok", Tone: Good}
}

// checkTotals returns a row for each check, and the tally of them all.
func (v *View) checkTotals(names []string) (Grid, tally) {
	g := Grid{Title: "All ranks", Columns: []Column{
		{Name: "Check", Wraps: true}, {Name: "Failed", Right: true}, {Name: "Passed", Right: true}, {Name: "Skipped", Right: true},
		{Name: "Slowest", Right: true}, {Name: "Median", Right: true}, {Name: "Fastest", Right: true, DropOrder: 1},
	}}
	all := tally{}
	for _, name := range names {
		t := tally{}
		var rates []float64
		for _, row := range v.Job.Rows {
			c := summary.FindCheck(row.Device, name)
			t[verdict(c)]++
			if c.BytesPerSecond > 0 {
				rates = append(rates, c.BytesPerSecond)
			}
		}
		cell := func(status report.CheckStatus, tone Tone) Cell {
			all[status] += t[status]
			if t[status] == 0 {
				tone = Quiet
			}
			return Cell{Text: text.Number(t[status]), Tone: tone}
		}
		row := []Cell{plain(name), cell(report.Failed, Bad), cell(report.Passed, Good), cell(report.Skipped, Caution), {}, {}, {}}
		if slices.Sort(rates); len(rates) > 0 {
			row[4], row[5], row[6] = plain(phrase.Rate(rates[0])), plain(phrase.Rate(rates[len(rates)/2])), plain(phrase.Rate(rates[len(rates)-1]))
		}
		g.Rows = append(g.Rows, row)
	}
	return g, all
}
