package diagnosis

import (
	"fmt"
	"strings"

	"github.com/taenv/taenv/internal/reporting/phrase"
	"github.com/taenv/taenv/internal/reporting/summary"
)

// Health sums up a job in which nothing was found, in one line that claims only what was measured. It returns "" for a report
// that is of no program's run, and says whether the GPUs' memory was measured at all.
func Health(j *summary.Job) (words string, measured bool) {
	ran, ongoing := false, false
	var busy, rows, fill float64
	for _, row := range j.Rows {
		ran, ongoing = ran || row.Rank.Program != nil || row.Peak() > 0, ongoing || running(row.Rank)
		if percent, seconds := row.Busy(); seconds > 0 {
			busy, rows = busy+percent, rows+1
		}
		if row.Usage() != nil || row.Peak() > 0 {
			measured, fill = true, max(fill, row.GPU.Fill(), float64(row.Peak())/float64(max(row.GPU.Total, row.Peak(), 1)))
		}
	}
	if !ran {
		return "", false
	}
	facts := []string{"no rank failed"}
	if ongoing {
		facts[0] = "no rank has failed so far"
	}
	if rows > 0 {
		facts = append(facts, fmt.Sprintf("GPUs %.0f%% busy", busy/rows))
	}
	if measured {
		facts = append(facts, "memory at most "+phrase.Percent(fill)+" full")
	}
	return strings.Join(facts, ", "), measured
}
