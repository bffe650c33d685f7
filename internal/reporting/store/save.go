package store

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/launcher"
	"github.com/taenv/taenv/internal/outfile"
)

// SaveFailure stores a failing rank's own figures beside path, waiting for no other rank: r.rank3.json for r.json or
// r.html. It returns the file's name, or "" if path is a pipe or a device, which has no folder to put a file in.
func SaveFailure(path string, header report.Report, worldSize int, part Part) (written string, err error) {
	if outfile.IsStream(path) {
		return "", nil
	}
	if header.RunID == "" {
		header.RunID = RunID()
	}
	written = fmt.Sprintf("%s.rank%d.json", stem(path), part.Rank.Rank)
	if err := SaveRank(written, header, worldSize, part); err != nil {
		return "", err
	}
	return written, nil
}

func stem(path string) string { return strings.TrimSuffix(path, filepath.Ext(path)) }

// RunID returns a name for this launch that is the same on all of its nodes, or "" if the launcher offers none.
func RunID() string {
	info, _ := launcher.Detect() // with an error, the process is on its own
	return info.Launch()
}

// Heartbeat is the longest that the file of a running program goes without being rewritten.
const Heartbeat = 30 * time.Second

// NewRankFile returns a path in dir for a watched rank. No other run picks the same one, so none is ever overwritten.
func NewRankFile(dir string, rank int, started time.Time) string {
	return filepath.Join(dir, fmt.Sprintf("rank%d.%s-%08x.json", rank, started.UTC().Format("20060102T150405Z"), rand.Uint32()))
}

// SaveRank stores a report of one rank, stamped with the time. It does not list the other ranks as missing, so its size
// does not depend on the job's. The launcher may kill the process at any moment, so it does not wait for the disk.
func SaveRank(path string, header report.Report, worldSize int, part Part) error {
	header.WorldSize = 0
	header.Time = time.Now().UTC()
	r := Assemble(header, []Part{part})
	r.WorldSize = worldSize
	return outfile.WriteQuickly(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(r) })
}
