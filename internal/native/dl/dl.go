// Package dl opens shared libraries at run time, so that nothing but libc is linked.
package dl

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "dl.h"
*/
import "C"

import (
	"fmt"
	"strings"
	"unsafe"
)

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

// add records what the loader said of one name.
func (e *Error) add(name, why string) {
	why, aboutName := strings.CutPrefix(why, name+": ")
	if why == "not loaded" || aboutName && strings.HasSuffix(why, "No such file or directory") {
		why = "not found"
	} else {
		e.broken = true
	}
	e.tried = append(e.tried, fmt.Sprintf("%s (%s)", name, why))
}

// Open returns the first of names that loads. If none does, it returns an *Error, in which the library is called what.
func Open(what string, mode Mode, names ...string) (Library, error) {
	failure := &Error{what: what}
	for _, name := range names {
		var why [1024]C.char
		cname := C.CString(name)
		handle := C.ta_dl_open(cname, C.int(mode), &why[0], C.size_t(len(why)))
		C.free(unsafe.Pointer(cname))
		if handle != nil {
			return Library{handle}, nil
		}
		failure.add(name, C.GoString(&why[0]))
	}
	return Library{}, failure
}

// Symbol returns the address of a function or variable, or nil if the library lacks it.
func (l Library) Symbol(name string) unsafe.Pointer {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return C.ta_dl_symbol(l.handle, cname)
}

// Path returns the file that the library came from.
func (l Library) Path() string {
	if l.handle == nil {
		return ""
	}
	return C.GoString(C.ta_dl_path(l.handle))
}

// Handle returns what dlopen returned, for C code that looks up many symbols.
func (l Library) Handle() unsafe.Pointer { return l.handle }
