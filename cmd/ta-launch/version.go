package main

import (
	"github.com/spf13/cobra"

	"github.com/taenv/taenv/internal/command/version"
	"github.com/taenv/taenv/internal/job/settings"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the build, and the MPI, driver and NCCL that it finds",
		Example: "  ta-launch version\n  mpirun -n 1 ta-launch version    the MPI that this mpirun leads to",
		Args:    noArguments,
	}
	flags := addSettings(cmd, settings.MPILibrary)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		values, err := flags.resolve()
		if err == nil && !leftToRankZero() {
			version.Write(cmd.OutOrStdout(), values.MPILibrary)
		}
		return err
	}
	return cmd
}
