// Package cgroup reads the limits that cgroups put on this process. Those of every group above it count too, since Slurm puts a
// job's limits on a parent of the task's group.
package cgroup

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Root is the folder that holds a machine's sys and proc, or "" for the running machine's.
type Root string

// read returns "" for a file that is missing, which sets no limit.
func (r Root) read(path string) string {
	text, _ := os.ReadFile(string(r) + path)
	return strings.TrimSpace(string(text))
}

// groups returns the paths of this process's cgroup and of those above it, and whether it has one for this controller. The
// controller is "" for version 2. The root is always among them, since a container often has its own cgroup mounted there.
func (r Root) groups(controller string) (groups []string, found bool) {
	group := "/"
	for line := range strings.Lines(r.read("/proc/self/cgroup")) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			group, found = path.Clean("/"+fields[2]), true
		}
	}
	for ; group != "/"; group = path.Dir(group) {
		groups = append(groups, group)
	}
	return append(groups, "/"), found
}

// Quota is a cgroup's limit on the CPU time of its processes together.
type Quota struct {
	Group uint64  // the inode of the cgroup, which unlike its path is the same in every container
	Cores float64 // how many cores' worth of time
}

// Quotas returns the limits of this process's cgroup and of those above it.
func (r Root) Quotas() (quotas []Quota) {
	climb := func(mount, controller string, read func(folder string) (quota, period string)) {
		groups, _ := r.groups(controller)
		for _, group := range groups {
			quotaText, periodText := read(mount + group)
			quota, _ := strconv.ParseInt(quotaText, 10, 64) // "max" and -1 mean no limit
			period, _ := strconv.ParseInt(periodText, 10, 64)
			var folder unix.Stat_t
			if quota > 0 && period > 0 && unix.Stat(string(r)+mount+group, &folder) == nil {
				quotas = append(quotas, Quota{folder.Ino, float64(quota) / float64(period)})
			}
		}
	}
	climb("/sys/fs/cgroup", "", func(folder string) (quota, period string) {
		quota, period, _ = strings.Cut(r.read(folder+"/cpu.max"), " ")
		return quota, period
	})
	for _, mount := range []string{"/sys/fs/cgroup/cpu", "/sys/fs/cgroup/cpu,cpuacct"} {
		if quotas == nil {
			climb(mount, "cpu", func(folder string) (quota, period string) {
				return r.read(folder + "/cpu.cfs_quota_us"), r.read(folder + "/cpu.cfs_period_us")
			})
		}
	}
	return quotas
}
