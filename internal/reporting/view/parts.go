package view

import (
	"slices"
	"strings"

	"github.com/taenv/taenv/internal/reporting/phrase"
	"github.com/taenv/taenv/internal/text"
)

// Tone says how much attention something deserves. The zero Tone is plain.
type Tone string

// The tones. The page's style sheet has a class of each name.
const (
	Quiet   Tone = "quiet"
	Good    Tone = "good"
	Caution Tone = "caution"
	Bad     Tone = "bad"
)

// Finding is a labelled sentence.
type Finding struct {
	Tone        Tone
	Label, Text string
	Advice      string // what to try; may be empty
}

// Grid is a table.
type Grid struct {
	Title   string
	Columns []Column
	Rows    [][]Cell
	Total   []Cell // may be nil
}

// Column describes a column of a Grid.
type Column struct {
	Name      string
	Right     bool // aligned to the right
	Wraps     bool // may be broken over lines
	DropOrder int  // when room is short, the column with the highest is left out first; 0 keeps it
	Key       bool // repeated if the grid has to be cut into several
}

// Cell is a text, after a bar if there is one.
type Cell struct {
	Text string
	Tone Tone
	Bar  *Bar
}

// Bar shows a fraction, or a range of them.
type Bar struct{ Low, High float64 }

// The most characters of foreign text in a word that cannot wrap, a cell, a fact and a sentence.
const maxWord, maxCell, maxFact, maxSentence = 24, 160, 200, 1000

func word(words string) string { return phrase.Clip(text.Printable(words), maxWord) }

func plain(words string) Cell { return Cell{Text: phrase.Clip(text.Printable(words), maxCell)} }
func quiet(words string) Cell { return Cell{Text: plain(words).Text, Tone: Quiet} }

// sentence makes a foreign message safe, and runs its lines together.
func sentence(words string) string {
	return phrase.Clip(text.Printable(strings.Join(strings.Fields(words), " ")), maxSentence)
}

// addGrid adds g without its empty columns.
func (v *View) addGrid(g Grid) {
	for c := len(g.Columns) - 1; c >= 0; c-- {
		if !slices.ContainsFunc(g.Rows, func(row []Cell) bool { return row[c].Text != "" }) {
			g.Columns = slices.Delete(g.Columns, c, c+1)
			for i, row := range g.Rows {
				g.Rows[i] = slices.Delete(row, c, c+1)
			}
			if g.Total != nil {
				g.Total = slices.Delete(g.Total, c, c+1)
			}
		}
	}
	if len(g.Rows) > 0 {
		v.Grids = append(v.Grids, g)
	}
}
