package mpi

import (
	_ "embed"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/taenv/taenv/internal/testing/testrig"
)

var (
	//go:embed calls.h
	callsHeader []byte
	//go:embed shim.h
	shimHeader []byte
	//go:embed testdata/abi.c
	abiProgram []byte
)

func TestConstantsAndSignaturesMatchTheHeader(t *testing.T) {
	testrig.EveryMPI(t, func(t *testing.T, m testrig.MPI) {
		abi, want := MPICH, "MPICH"
		switch {
		case strings.HasSuffix(m.Name, "-abi"):
			abi, want = Standard, "standard"
		case m.Family == testrig.OpenMPI:
			abi, want = OpenMPI, "Open MPI"
		}
		var table strings.Builder
		for _, c := range constants {
			value := fmt.Sprint(c.numbers[abi])
			if abi == OpenMPI && c.symbol != "" {
				value = "&" + c.symbol
			}
			fmt.Fprintf(&table, "SAME(%s, %s)\n", c.name, value)
		}
		exe := m.Program(t, "abi", fstest.MapFS{
			"abi.c": {Data: abiProgram}, "calls.h": {Data: callsHeader}, "shim.h": {Data: shimHeader},
			"table.h": {Data: []byte(table.String())},
		})
		result := testrig.Run(t, testrig.Job{Argv: []string{exe}})
		assert.Equal(t, fmt.Sprintf("%s: %d constants agree\n", want, len(constants)), result.Stdout, result)
	})
}

func TestShortVersion(t *testing.T) {
	for text, want := range map[string]string{
		"Open MPI v4.1.6, package: Debian OpenMPI, ident: 4.1.6":           "Open MPI v4.1.6",
		"MPICH Version:\t4.0.2\nMPICH Release date:\tThu Apr  7":           "MPICH 4.0.2",
		"MPICH Version:      5.0.2\n":                                      "MPICH 5.0.2",
		"MVAPICH2 Version      :\t2.3.7\n":                                 "MVAPICH2 2.3.7",
		"Intel(R) MPI Library 2021.10 for Linux* OS\n":                     "Intel(R) MPI Library 2021.10 for Linux* OS",
		"MPI VERSION    : CRAY MPICH version 8.1.25.17 (ANL base 3.4a2)\n": "CRAY MPICH version 8.1.25.17 (ANL base 3.4a2)",
	} {
		assert.Equal(t, want, shortVersion(text))
		assert.Equal(t, !strings.HasPrefix(want, "Open"), speaksMPICH(want), want)
	}
}

func TestExitHandlersRunOnlyForLibrariesThatNeedThem(t *testing.T) {
	for version, want := range map[string]bool{
		"MPICH 3.4.3": false, "MPICH 4.0.2": false, "MPICH 4.1.2": false, "MPICH 4.2.0": true, "MPICH 5.0.2": true, "MPICH 10.0": true,
		"MVAPICH2 2.3.7": false, "MVAPICH 3.0": false, "MVAPICH 4.1": true, "Open MPI v5.0.11": false, "CRAY MPICH version 8.1.25.17": false,
	} {
		assert.Equal(t, want, disconnectsAtExit.MatchString(version), version)
	}
}
