package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/reporting/diagnosis"
	"github.com/taenv/taenv/internal/reporting/phrase"
	"github.com/taenv/taenv/internal/reporting/summary"
	"github.com/taenv/taenv/internal/text"
)

// How many kinds of failure, and how many warnings of one code, are spelled out.
const maxFailures, maxAlike = 5, 3

// failures leads with the ranks that ended badly, the earliest first since it usually caused the rest, and the missing.
func (v *View) failures() {
	kinds := buckets(v.Job.Rows, func(row *summary.Row, put func(string)) {
		if summary.Failed(row.Rank) {
			put(ending(row.Rank))
		}
	})
	for _, kind := range kinds {
		first := slices.Index(kind.items, slices.MinFunc(kind.items, byEnd))
		kind.items[0], kind.items[first] = kind.items[first], kind.items[0]
	}
	slices.SortStableFunc(kinds, func(a, b bucket[string, *summary.Row]) int { return byEnd(a.items[0], b.items[0]) })
	shown := v.limit(len(kinds), maxFailures)
	for _, kind := range kinds[:shown] {
		first := kind.items[0]
		text := v.who(kind.items) + ": " + sentence(kind.key)
		finding := Finding{Tone: Bad, Label: "Failed", Text: text}
		switch p := first.Rank.Program; {
		case !slices.ContainsFunc(kind.items, func(row *summary.Row) bool { return row.Rank != first.Rank }):
			finding.Text += circumstances(first)
		case p != nil && p.State != report.Lost && !summary.Stopped(first.Rank):
			finding.Text += "; first was rank " + strconv.Itoa(first.Rank.Rank) + circumstances(first)
		}
		if summary.Stopped(first.Rank) {
			finding.Tone, finding.Label = Caution, "Stopped"
		}
		v.Lead = append(v.Lead, finding)
		if v.Large && !summary.Stopped(first.Rank) {
			v.Listed = append(v.Listed, first)
		}
	}
	if rest := kinds[shown:]; len(rest) > 0 {
		v.Lead = append(v.Lead, Finding{Tone: Bad, Label: "Failed", Text: v.who(itemsOf(rest)) + ", in " + text.Count(len(rest), "other way")})
	}
	if missing := v.Job.MissingRanks; len(missing) > 0 {
		why := ": no file; a rank writes its own in the folder as it starts"
		if slices.ContainsFunc(v.Job.Rows, func(row *summary.Row) bool { return row.Device != nil && row.Device.Pools != nil }) {
			why = ": of a linked program, only the ranks that fail leave a file"
		}
		v.Lead = append(v.Lead, Finding{Tone: Caution, Label: "Missing", Text: v.ranks(missing) + why})
	}
}

// byEnd orders rows by when their rank ended, and then the fullest GPU first.
func byEnd(a, b *summary.Row) int {
	fill := func(row *summary.Row) float64 {
		if row.GPU == nil {
			return 0
		}
		return row.GPU.Fill()
	}
	return cmp.Or(cmp.Compare(summary.End(a.Rank), summary.End(b.Rank)), cmp.Compare(fill(b), fill(a)))
}

// ending says how a failed rank ended.
func ending(rank *report.Rank) string {
	switch p := rank.Program; {
	case rank.Error != "":
		return rank.Error
	case p.State == report.Killed:
		return "killed by " + cmp.Or(p.Signal, "a signal")
	case p.State != report.Lost:
		return "exit status " + strconv.Itoa(*p.ExitStatus)
	case p.Signal != "":
		return "got " + p.Signal + ", then left no end on record, as after SIGKILL"
	}
	return "no end on record, as after SIGKILL or a node's failure"
}

// circumstances says when a rank failed and how its memory stood.
func circumstances(row *summary.Row) string {
	words := ""
	if p := row.Rank.Program; p != nil && p.State != report.Lost && row.Rank.Error == "" {
		words = " after " + phrase.Duration(p.Seconds)
	}
	switch peak := row.Peak(); {
	case row.GPU == nil || !row.GPU.Measured:
	case peak > 0:
		words += fmt.Sprintf(" (peak %s, %s left free)", text.Bytes(peak), text.Bytes(row.GPU.Free))
	default:
		words += fmt.Sprintf(" (%s left free)", text.Bytes(row.GPU.Free))
	}
	return words
}

// status is a rank's state in a word or two.
func status(rank *report.Rank) Cell {
	var c Cell
	switch p := rank.Program; {
	case p == nil && rank.Error == "":
	case p == nil:
		c = plain("failed")
	case p.State == report.Killed:
		c = Cell{Text: word(cmp.Or(p.Signal, "killed"))}
	case p.ExitStatus != nil:
		c = plain("exit " + strconv.Itoa(*p.ExitStatus))
		c.Tone = Good
	default:
		c = Cell{Text: word(string(p.State))}
	}
	if summary.Stopped(rank) {
		c.Tone = Caution
	} else if summary.Failed(rank) {
		c.Tone = Bad
	}
	return c
}

// warnings lists why memory was not sampled, and the report's warnings with those of one code folded.
func (v *View) warnings() {
	reasons := buckets(v.Job.Rows, func(row *summary.Row, put func(string)) {
		if p := row.Rank.Program; p != nil && p.NotSampled != "" {
			put(p.NotSampled)
		}
	})
	var all []report.Warning
	for _, reason := range reasons {
		all = append(all, report.Warning{Code: "not-sampled", Ranks: ranksOf(reason.items), Message: "memory was not sampled: " + reason.key})
	}
	for _, b := range buckets(append(all, v.Job.Warnings...), func(w report.Warning, put func(string)) { put(w.Code) }) {
		code, alike := b.key, b.items
		shown := v.limit(len(alike), maxAlike)
		for _, w := range alike[:shown] {
			v.note(code, w.Ranks, sentence(w.Message))
		}
		var ranks []int
		for _, w := range alike[shown:] {
			ranks = append(ranks, w.Ranks...)
		}
		if slices.Sort(ranks); shown < len(alike) {
			v.note(code, slices.Compact(ranks), text.Count(len(alike)-shown, "more warning")+" of this kind")
		}
	}
}

func (v *View) note(code string, ranks []int, words string) {
	if len(ranks) > 0 {
		words = v.ranks(ranks) + ": " + words
	}
	v.Notes = append(v.Notes, Finding{Tone: Caution, Label: plain(code).Text, Text: words})
}

// diagnose leads with why the job failed, then how its ranks ended, then what else held it back.
func (v *View) diagnose() {
	findings := diagnosis.Of(v.Job)
	causes := slices.IndexFunc(findings, func(f diagnosis.Finding) bool { return !f.Kind.Fatal() })
	if causes < 0 {
		causes = len(findings)
	}
	v.tell(findings[:causes], Bad)
	v.failures()
	v.tell(findings[causes:], Caution)
	// A linked program's pools hold only what it has asked for, so a full GPU is worth a line of its own.
	if fullest := v.Job.ByFree; len(v.Lead) > 0 || len(fullest) > 0 && fullest[0].Fill() >= full && fullest[0].Rows[0].Rank.Program == nil {
		return
	}
	switch words, measured := diagnosis.Health(v.Job); {
	case measured:
		v.Lead = append(v.Lead, Finding{Tone: Good, Label: "Healthy", Text: words})
	case words != "":
		v.Lead = append(v.Lead, Finding{Label: "Result", Text: words})
	}
}

func (v *View) tell(findings []diagnosis.Finding, tone Tone) {
	for _, f := range findings {
		first, who := f.Rows[0], v.who(f.Rows)
		if slices.ContainsFunc(f.Rows, func(row *summary.Row) bool { return row.Rank != first.Rank }) {
			who += ", above all rank " + strconv.Itoa(first.Rank.Rank)
		}
		v.Lead = append(v.Lead, Finding{Tone: tone, Label: string(f.Kind), Text: who + ": " + sentence(f.Evidence) + ".", Advice: f.Advice + "."})
		if v.Suspects = append(v.Suspects, first); v.Large {
			v.Listed = append(v.Listed, first)
		}
	}
}
