// Package diagnosis says why a job died or was slow, from the figures in its report.
//
// A finding needs evidence that a healthy job does not give. Figures that are missing never count as evidence, so the
// reports of earlier releases, and of programs that link the library, simply get fewer findings.
package diagnosis

import (
	"cmp"
	"iter"
	"slices"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/reporting/summary"
)

// Kind names a finding, in the words that head it.
type Kind string

// The kinds of finding.
const (
	OutOfGPUMemory  Kind = "Out of GPU memory"
	OutOfHostMemory Kind = "Out of host memory"
	NearlyFull      Kind = "GPU nearly full"
	NoCauseSeen     Kind = "No cause seen"
	GPUMemoryGrows  Kind = "GPU memory grows"
	HostMemoryGrows Kind = "Host memory grows"
	UnusedGPU       Kind = "Unused GPU"
	IdleGPU         Kind = "Idle GPU"
	Uneven          Kind = "Uneven work"
	SlowRank        Kind = "Slow rank"
	Throttled       Kind = "Throttled GPU"
	TooManyThreads  Kind = "Too many threads"
	StrayContext    Kind = "Stray context"
	OtherProcess    Kind = "Other process"
)

// Fatal reports whether the kind is a cause of a job's failure.
func (k Kind) Fatal() bool { return k == OutOfGPUMemory || k == OutOfHostMemory }

// Finding is one kind of trouble.
type Finding struct {
	Kind Kind
	Rows []*summary.Row // whom it concerns, the clearest case first
	// Evidence is about the first row, and Advice says what to try. Both may hold text from the report.
	Evidence, Advice string
}

// Of returns what is wrong with a job, the causes of a failure first.
func Of(j *summary.Job) []Finding {
	if j.Plan {
		return nil
	}
	loads := loadsOf(j)
	return slices.Concat(
		deaths(j), otherProcesses(j), strays(j), gpuGrowth(j), hostGrowth(j), throttling(j), threads(j),
		unused(j), balance(j, loads), slowRanks(j),
	)
}

// suspects collects the rows that show one kind of trouble, and keeps the words of the clearest case.
type suspects struct {
	rows             []*summary.Row
	clearest         float64
	evidence, advice string
}

// add takes a row, with a score that is higher for a clearer case.
func (s *suspects) add(row *summary.Row, score float64, evidence, advice string) {
	if s.rows = append(s.rows, row); len(s.rows) == 1 || score > s.clearest {
		s.rows[0], s.rows[len(s.rows)-1] = row, s.rows[0]
		s.clearest, s.evidence, s.advice = score, evidence, advice
	}
}

func (s *suspects) finding(kind Kind) []Finding {
	if len(s.rows) == 0 {
		return nil
	}
	return []Finding{{kind, s.rows, s.evidence, s.advice}}
}

// eachRank yields the first row of every rank.
func eachRank(j *summary.Job) iter.Seq[*summary.Row] {
	return func(yield func(*summary.Row) bool) {
		for i, row := range j.Rows {
			if (i == 0 || row.Rank != j.Rows[i-1].Rank) && !yield(row) {
				return
			}
		}
	}
}

func running(rank *report.Rank) bool {
	return rank.Program != nil && rank.Program.State == report.Running
}

// medians returns the two middle values, which are one and the same of an odd number. It sorts values.
func medians[T cmp.Ordered](values []T) (lower, upper T) {
	slices.Sort(values)
	return values[(len(values)-1)/2], values[len(values)/2]
}
