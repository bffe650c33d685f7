package nvprobe

// #include "shim.h"
import "C"

import (
	"fmt"
	"math"
	"slices"
	"unsafe"
)

const errInsufficientSize = 7

// Process is one process that has a context on a device.
type Process struct {
	PID          int
	Bytes        int64 // -1 if NVML does not say
	GraphicsOnly bool
}

// processInfo is nvmlProcessInfo_v2_t.
type processInfo struct {
	pid   uint32
	bytes uint64
	_, _  uint32
}

// Processes lists each process once, whether it computes, computes through an MPS server, or draws.
func (d Device) Processes() ([]Process, error) {
	var all []Process
	for _, kind := range []string{"Compute", "MPSCompute", "Graphics"} {
		records, code := d.list("nvmlDeviceGet" + kind + "RunningProcesses")
		if code != 0 && kind == "Compute" { // the other lists do not exist on every device
			return nil, fmt.Errorf("NVML cannot list the GPU's processes (error %d)", code)
		}
		for _, r := range records {
			p := Process{PID: int(r.pid), Bytes: int64(r.bytes), GraphicsOnly: kind == "Graphics"}
			if r.bytes > math.MaxInt64 { // NVML_VALUE_NOT_AVAILABLE
				p.Bytes = -1
			}
			// A process that is on two lists has its whole memory on both.
			if i := slices.IndexFunc(all, func(o Process) bool { return o.PID == p.PID }); i >= 0 {
				all[i].Bytes = max(all[i].Bytes, p.Bytes)
			} else {
				all = append(all, p)
			}
		}
	}
	return all, nil
}

// list prefers a function's version 2, because drivers 535.43 to 535.86 write longer records for version 3 than all others do.
func (d Device) list(name string) ([]processInfo, int) {
	call := function(name+"_v2", name+"_v3")
	for room := 16; ; room *= 4 {
		records, count := make([]processInfo, room), C.unsigned(room)
		switch code := int(C.ta_nvprobe_device_list(call, d.handle, &count, unsafe.Pointer(&records[0]))); {
		case code == 0:
			return records[:min(int(count), room)], 0
		case code != errInsufficientSize || room > math.MaxUint16:
			return nil, code
		}
	}
}

// Memory returns the size of the device's memory and how much of it is free, or 0 and -1 if NVML does not say.
func (d Device) Memory() (total, free int64) {
	var memory memoryInfo
	if get(d, "nvmlDeviceGetMemoryInfo", &memory) != 0 {
		return 0, -1
	}
	return int64(memory.total), int64(memory.free)
}
