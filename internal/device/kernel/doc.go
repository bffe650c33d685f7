// Package kernel loads CUDA code on a device, and launches its kernels.
//
// A device's [Modules] load each piece of code once, from PTX, a cubin, a fatbin, or CUDA C that NVRTC compiles (module.go).
//
// The driver takes a launch on trust, so a slip in its arguments gives a wrong result and no error. [Kernel.Launch] therefore
// checks the geometry (kernel.go), the number and widths of the arguments (arguments.go), and whether C lays out a struct as Go
// does (layout.go). It then queues the kernel between the Begin and End of package order, which decides what it waits for.
//
// Any kernel may touch the variables of its module. So once a program has one as a buffer, every launch from that module counts
// as work on it (symbol.go).
//
// The driver reports a kernel's fault late, and without a name. Each device remembers the kernels that it launched last, and
// adds them to the error (recent.go).
package kernel
