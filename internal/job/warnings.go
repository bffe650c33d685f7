package job

import (
	"context"
	"os"
	"slices"

	"github.com/rs/zerolog"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/job/agree"
	"github.com/taenv/taenv/internal/text"
	"github.com/taenv/taenv/internal/warning"
)

// Warnings returns what this rank found at start-up that works but is probably not wanted.
func (j *Job) Warnings() []report.Warning {
	all := slices.Clone(j.warnings)
	for i := range all {
		all[i].Ranks = []int{j.rank.Rank}
	}
	return all
}

func (s *startup) warn(w warning.Warning) {
	if !slices.ContainsFunc(s.warnings, func(old report.Warning) bool { return old.Code == w.Code && old.Message == w.Message }) {
		s.warnings = append(s.warnings, report.Warning{Code: w.Code, Message: w.Message})
	}
}

// startLog writes what a rank has to say at start-up. A job logs each kind of warning once.
type startLog struct {
	*Job
	zerolog.Logger
	// speakers holds, for each kind of warning, this rank if it has one to log. An agreement then leaves the lowest such rank.
	speakers []*int64
}

func (j *Job) newStartLog() startLog {
	log := startLog{Job: j, Logger: zerolog.Nop()}
	if level := j.Settings.LogLevel; level != zerolog.NoLevel {
		out := zerolog.ConsoleWriter{Out: os.Stderr, NoColor: true, PartsExclude: []string{zerolog.TimestampFieldName}}
		log.Logger = zerolog.New(out).Level(level).With().Int("rank", j.rank.Rank).Str("host", j.rank.Host).Logger()
	}
	for _, kind := range warning.All() {
		has := slices.ContainsFunc(j.warnings, func(w report.Warning) bool { return w.Code == kind.Code })
		log.speakers = append(log.speakers, new(agree.RankIf(j.control, has && log.GetLevel() <= zerolog.WarnLevel)))
	}
	return log
}

func (log startLog) write(ctx context.Context) {
	for _, w := range log.warnings {
		kind := slices.IndexFunc(warning.All(), func(k warning.Kind) bool { return k.Code == w.Code })
		if kind < 0 || *log.speakers[kind] == int64(log.rank.Rank) {
			log.Warn().Str("code", w.Code).Msg(text.Printable(w.Message))
		}
	}
	if log.GetLevel() > zerolog.InfoLevel {
		return
	}
	part, _ := log.part(ctx) // only the pools' limit is wanted
	for _, d := range part.Rank.Devices {
		log.Info().Str("reason", log.rank.Reason).Str("limit", text.Bytes(d.Pools.Device.LimitBytes)).Msg("using " + text.Printable((*order.Identity)(&d).String()))
	}
	log.Debug().Str("mpi", log.mpi.Version()).Str("launcher", log.mpi.Launcher()).Str("cpus", log.rank.CPUs).Int("pid", log.rank.PID).Msg("started")
}
