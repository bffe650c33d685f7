package placement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// checkParser gives parse each text. Results that start with ! are parts of an error.
func checkParser[T any](t *testing.T, parse func(string) (T, error), results map[string]string) {
	t.Helper()
	for text, want := range results {
		got, err := parse(text)
		if part, refused := strings.CutPrefix(want, "!"); refused {
			assert.ErrorContains(t, err, part, text)
		} else if assert.NoError(t, err, text) {
			assert.Equal(t, want, fmt.Sprint(got), text)
		}
	}
}

func TestOptionsForgiveSpacesAndSayWhatToWrite(t *testing.T) {
	checkParser(t, ParseCores, map[string]string{
		" Local\r": "local", "ALL": "all", "08": "8", "Map: 32-47 : 3, 1-2": "map:32-47:1-3",
		"0": "!from 1 up", "-1": "!from 1 up", "99999999999999999999": "!from 1 up", "0-7": "!as in map:0-7:8-15",
		"map": "!local rank 0 is empty", "map:0-7::8": "!local rank 1 is empty", "map:7-0": "!with colons", "map:0;1": "!with colons",
	})
	checkParser(t, ParseMemoryBinding, map[string]string{"Strict\r": "strict", "none": "none", "bind": "!want preferred, strict or none"})
	checkParser(t, ParseNICRule, map[string]string{
		"Closest": "closest", "none": "", "closest: mlx5_0 ,mlx5_1:1": "closest:mlx5_0,mlx5_1:1", "MAP:mlx5_0": "map:mlx5_0",
		"mlx5_0": "!want closest", "map": "!not the name of a card", "map:a,,b": "!not the name", "map:mlx5_0:mlx5_1": "!as in map:",
	})
}
