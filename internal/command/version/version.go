// Package version tells which build is running and which libraries it would use. It starts none of them.
package version

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/taenv/taenv/internal/launcher"
	"github.com/taenv/taenv/internal/native/cuda"
	"github.com/taenv/taenv/internal/native/mpi"
	"github.com/taenv/taenv/internal/native/nccl"
	"github.com/taenv/taenv/internal/text"
)

// release is set by the linker in a release archive.
var release string

// Write describes this binary and the libraries, a line for each. The MPI is the one at mpiPath, or else the launcher's own.
func Write(w io.Writer, mpiPath string) {
	line := func(name, found string, err error) {
		if err != nil {
			found = "none: " + err.Error()
		}
		fmt.Fprintf(w, "%-10s %s\n", name, text.Printable(found))
	}
	build := release
	if info, ok := debug.ReadBuildInfo(); build == "" && ok {
		build = info.Main.Version
	}
	line("ta-launch", fmt.Sprintf("%s (%s, %s/%s)", build, runtime.Version(), runtime.GOOS, runtime.GOARCH), nil)
	found, err := describeMPI(mpiPath)
	line("MPI", found, err)
	found, err = describeDriver()
	line("driver", found, err)
	lib, err := nccl.Load()
	line("NCCL", fmt.Sprintf("%s (%s)", lib.Version, lib.Path), err)
}

func describeMPI(path string) (string, error) {
	by, err := launcher.Detect()
	if err != nil {
		return "", err
	}
	lib, err := mpi.Load(path, by)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s (%s)", lib.Version, lib.Path), nil
}

func describeDriver() (string, error) {
	driver, err := cuda.Load()
	if err != nil {
		return "", err
	}
	version, err := cuda.Version()
	return fmt.Sprintf("CUDA %d.%d (%s)", version/1000, version%1000/10, driver.Path()), err
}
