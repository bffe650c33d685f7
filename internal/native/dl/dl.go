// Package dl opens shared libraries at run time, so that nothing but libc is linked.
package dl

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
*/
import "C"

// Library is an open shared library. The zero Library stands for everything in the global scope of the process.
type Library struct{ handle unsafe.Pointer }

// Mode says how a library is opened.
type Mode int

// The ways to open a library.
const (
	Local  Mode = C.RTLD_LAZY | C.RTLD_LOCAL  // its symbols stay its own
	Global Mode = C.RTLD_LAZY | C.RTLD_GLOBAL // libraries loaded later see its symbols
	Loaded Mode = C.RTLD_LAZY | C.RTLD_NOLOAD // only if the process has it already
)

// Error lists the names that were tried for a library and why each failed.
type Error struct {
	what   string
	tried  []string
	broken bool // one of the files is there but does not load
}

func (e *Error) Error() string {
	return fmt.Sprintf("cannot load %s: tried %s", e.what, strings.Join(e.tried, ", "))
}

// Absent reports whether none of the files exists, as opposed to one existing and being broken.
func (e *Error) Absent() bool { return !e.broken }

// add records what the loader said of one name. It says nothing of a library that is merely not loaded yet.
func (e *Error) add(name, why string) {
	why, aboutName := strings.CutPrefix(why, name+": ")
	if why == "" || aboutName && strings.HasSuffix(why, "No such file or directory") {
		why = "not found"
	} else {
		e.broken = true
	}
	e.tried = append(e.tried, fmt.Sprintf("%s (%s)", name, why))
}

// Open returns the first of names that loads. If none does, it returns an *Error, in which the library is called what.
func Open(what string, mode Mode, names ...string) (Library, error) {
	runtime.LockOSThread() // each thread has its own dlerror
	defer runtime.UnlockOSThread()
	failure := &Error{what: what}
	for _, name := range names {
		cname := C.CString(name)
		handle := C.dlopen(cname, C.int(mode))
		C.free(unsafe.Pointer(cname))
		if handle != nil {
			return Library{handle}, nil
		}
		failure.add(name, C.GoString(C.dlerror()))
	}
	return Library{}, failure
}

// Symbol returns the address of a function or variable, or nil if the library lacks it.
func (l Library) Symbol(name string) unsafe.Pointer {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return C.dlsym(l.handle, cname) // a nil handle is RTLD_DEFAULT
}

// Path returns the file that the library came from.
func (l Library) Path() string {
	var loaded *C.struct_link_map
	if l.handle == nil || C.dlinfo(l.handle, C.RTLD_DI_LINKMAP, unsafe.Pointer(&loaded)) != 0 {
		return ""
	}
	return C.GoString(loaded.l_name)
}

// Handle returns what dlopen returned, for C code that looks up many symbols.
func (l Library) Handle() unsafe.Pointer { return l.handle }

// ToolkitRoots returns the folders that may hold the CUDA toolkit, in the order in which to try them.
func ToolkitRoots() []string {
	roots := []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), "/usr/local/cuda"}
	return slices.DeleteFunc(roots, func(root string) bool { return root == "" })
}

// InToolkit returns the names to try for a library of the CUDA toolkit: the bare sonames, which honour
// LD_LIBRARY_PATH, and then each in the toolkit's usual folders.
func InToolkit(sonames ...string) []string {
	names := slices.Clone(sonames)
	for _, root := range ToolkitRoots() {
		for _, dir := range []string{"lib64", "lib"} {
			if _, err := os.Stat(filepath.Join(root, dir)); err != nil {
				continue
			}
			for _, soname := range sonames {
				names = append(names, filepath.Join(root, dir, soname))
			}
		}
	}
	return names
}
