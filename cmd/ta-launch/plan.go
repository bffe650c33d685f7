package main

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/taenv/taenv/internal/command/plan"
	"github.com/taenv/taenv/internal/job/settings"
	"github.com/taenv/taenv/internal/node/discover/vendors"
	"github.com/taenv/taenv/internal/reporting/render"
)

func newPlanCommand() *cobra.Command {
	var (
		output  outputFlags
		request plan.Request
	)
	cmd := &cobra.Command{
		Use:   "plan --ranks N [--topology FILE | --gpus N] [flags]",
		Short: "Show what the ranks of one node would get, with no GPU or MPI",
		Long: `Show which GPUs, CPUs and network cards each rank of one node would get. The node is the one that an hwloc file describes
(lstopo node.xml), or one with a number of GPUs, or else this machine.`,
		Example: `  ta-launch plan --ranks 8 --gpus 4 --policy block
  ta-launch plan --ranks 6 --topology node.xml --cores all --nic closest
  ta-launch plan --ranks 2 --topology node.xml --cpus 64-127 --cpus 0-63 --policy closest`,
		Args: noArguments,
	}
	flags := cmd.Flags()
	flags.IntVarP(&request.Ranks, "ranks", "n", 0, "`N` ranks on the node")
	flags.StringVar(&request.Topology, "topology", "", "read the node from an hwloc XML `FILE`; - is standard input")
	flags.IntVar(&request.GPUs, "gpus", 0, "suppose `N` GPUs of unknown locality")
	visible := flags.String("visible", "", "suppose that "+strings.Join(vendors.Variables, ", or ")+", is `LIST` on that node")
	flags.StringArrayVar(&request.CPUs, "cpus", nil, "suppose that the launcher binds ranks to the CPU `LIST`; repeat it for ranks in turn")
	chosen := addSettings(cmd, settings.OfPlacement()...)
	output.register(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if leftToRankZero() {
			return nil
		}
		switch {
		case !flags.Changed("ranks"):
			return usageError(cmd, errors.New("give the number of ranks on one node with --ranks"))
		case flags.Changed("gpus") && flags.Changed("topology"):
			return usageError(cmd, errors.New("give --gpus or --topology, not both"))
		case flags.Changed("gpus") && request.GPUs == 0, flags.Changed("topology") && request.Topology == "":
			return usageError(cmd, errors.New("--gpus needs a number from 1 up, and --topology a file"))
		case flags.Changed("visible"):
			request.Visible = visible
		}
		values, badSetting := chosen.resolve()
		format, badFormat := output.chosenFormat()
		if err := cmp.Or(badSetting, badFormat); err != nil {
			return err
		}
		request.Options, request.Backend, request.MPS = values.Options, values.Backend, values.MPS
		isDescribed := flags.Changed("gpus") || flags.Changed("topology")
		if isDescribed && !flags.Changed("backend") && values.Backend == settings.Host {
			request.Backend = settings.Auto // the variable says that this machine has no GPU, and nothing about that one
		}
		p, err := plan.New(request)
		if err != nil {
			return err
		}
		if format != render.Table {
			return output.write(cmd.OutOrStdout(), p.Report())
		}
		return output.send(cmd.OutOrStdout(), func(w io.Writer) error { return p.Draw(w, output.tableOptions(w)) })
	}
	return cmd
}
