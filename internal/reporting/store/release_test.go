package store_test

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/reporting/render"
	"github.com/taenv/taenv/internal/reporting/store"
	"github.com/taenv/taenv/internal/reporting/table"
)

// eachRelease runs test on the folder of each release. A folder holds files that the release wrote on a fake driver, and the
// CSV that its show made of them. They stand for the reports that users have kept, so they must never be edited.
func eachRelease(t *testing.T, test func(t *testing.T, folder string)) {
	for commit, folder := range map[string]string{"b2dcadb": "testdata/first-release/", "065e5db": "testdata/second-release/"} {
		t.Run(commit, func(t *testing.T) { test(t, folder) })
	}
}

func TestFilesOfEachReleaseOpenWhole(t *testing.T) { eachRelease(t, filesOpenWhole) }

func TestCSVOfEachReleaseKeepsItsCellsInPlace(t *testing.T) { eachRelease(t, cellsKeepTheirPlace) }

func filesOpenWhole(t *testing.T, folder string) {
	whole, _ := filepath.Glob(folder + "*.json")
	ofRanks, _ := filepath.Glob(folder + "*/*.json")
	require.Len(t, append(whole, ofRanks...), 9)
	for _, path := range append(whole, ofRanks...) {
		loaded, err := store.Load(path, 0)
		require.NoError(t, err)
		require.NoError(t, table.Write(io.Discard, loaded.Report, table.Options{}))
		require.NoError(t, render.Write(io.Discard, loaded.Report, render.HTML))

		saved, err := os.ReadFile(path)
		require.NoError(t, err)
		loaded.Report.MissingRanks = nil // a rank's own file does not list them
		again, err := json.Marshal(loaded.Report)
		require.NoError(t, err)
		assert.JSONEq(t, string(saved), string(again), path)
	}
}

func cellsKeepTheirPlace(t *testing.T, folder string) {
	for _, name := range []string{"report.json", "plan.json", "linked.json", "check.json", "watched", "failed"} {
		saved, err := os.ReadFile(folder + strings.TrimSuffix(name, ".json") + ".csv")
		require.NoError(t, err)
		want, err := csv.NewReader(strings.NewReader(string(saved))).ReadAll()
		require.NoError(t, err)

		loaded, err := store.Load(folder+name, 0)
		require.NoError(t, err)
		var written strings.Builder
		require.NoError(t, render.Write(&written, loaded.Report, render.CSV))
		got, err := csv.NewReader(strings.NewReader(written.String())).ReadAll()
		require.NoError(t, err)
		require.Len(t, got, len(want), name)
		for i := range want {
			assert.Equal(t, want[i], got[i][:len(want[i])], name)
		}
	}
}
