// Package jsonfile writes and reads a report as JSON, the only format that can be read back.
package jsonfile

import (
	"encoding/json"
	"io"

	"github.com/taenv/taenv/cudaenv/report"
)

// maxIndented is the most ranks for which JSON is laid out for people, which about doubles its size.
const maxIndented = 1000

// Write writes r to w.
func Write(w io.Writer, r *report.Report) error {
	enc := json.NewEncoder(w)
	if len(r.Ranks) <= maxIndented {
		enc.SetIndent("", "  ")
	}
	return enc.Encode(r)
}
