// Package affinity divides cores among ranks, and binds a process to its share.
package affinity

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/internal/cpuset"
)

// maskOf returns a kernel bitmap. unix.CPUSet would stop at 1,024 CPUs.
func maskOf(numbers ...int) unix.CPUSetDynamic {
	mask := unix.NewCPUSet(cpuset.Limit)
	for _, n := range numbers {
		mask.Set(n)
	}
	return mask
}

// Current returns the CPUs on which the process's main thread may run. It is empty if the kernel will not say.
func Current() cpuset.Set { return ofThread(os.Getpid()) }

func ofThread(tid int) cpuset.Set {
	mask := maskOf()
	_ = unix.SchedGetaffinityDynamic(tid, mask)
	var cpus []int
	for cpu, count := 0, mask.Count(); len(cpus) < count; cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpuset.Of(cpus...)
}

// Bind confines every thread of the process to cpus. Threads started later inherit that.
func Bind(cpus cpuset.Set) error {
	want := maskOf(cpus.List()...)
	done := map[int]bool{}
	// A thread that is not yet bound may start another while we go through the list, so repeat until none had to move.
	for moved := true; moved; {
		moved = false
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return fmt.Errorf("bind to CPUs %s: %w", cpus, err)
		}
		for _, thread := range threads {
			tid, err := strconv.Atoi(thread.Name())
			if err != nil || done[tid] || ofThread(tid).Equal(cpus) {
				continue
			}
			done[tid], moved = true, true
			if err := unix.SchedSetaffinityDynamic(tid, want); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("bind to CPUs %s: %w", cpus, err)
			}
		}
	}
	return nil
}

// BindMemory makes the calling thread, and a program that it execs, take memory from some NUMA nodes. Unless strict is
// set, there must be just one, and others are used once it is full. A policy that was set before, as by numactl, is
// replaced only by a strict one.
func BindMemory(nodes []int, strict bool) error {
	const mpolDefault, mpolPreferred, mpolBind = 0, 1, 2
	var before int32
	var errno unix.Errno
	policy := uintptr(mpolBind)
	if !strict {
		policy = mpolPreferred
		_, _, errno = unix.RawSyscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&before)), 0, 0, 0, 0, 0)
	}
	if errno == 0 && before == mpolDefault {
		_, _, errno = unix.RawSyscall(unix.SYS_SET_MEMPOLICY, policy, uintptr(unsafe.Pointer(&maskOf(nodes...)[0])), cpuset.Limit)
	}
	if errno != 0 {
		return fmt.Errorf("bind memory to NUMA node %s: %w", cpuset.Of(nodes...), errno)
	}
	return nil
}
