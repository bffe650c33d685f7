package cuda

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
)

// Error is a failed driver call.
type Error struct {
	Op   string // the driver function
	Code int    // the CUresult, or -1 if the driver lacks the function
	Name string // such as CUDA_ERROR_OUT_OF_MEMORY
	Text string
}

// Targets for errors.Is, which compares codes.
var (
	ErrMissingSymbol = &Error{Op: "cuda", Code: C.TA_MISSING_SYMBOL, Name: "MISSING_SYMBOL",
		Text: "the driver lacks this function; install a driver for CUDA 12 or later"}
	ErrInvalidValue  = known(C.CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument")
	ErrOutOfMemory   = known(C.CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory")
	ErrNoDevice      = known(C.CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected")
	ErrInvalidDevice = known(C.CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal")
	ErrNotFound      = known(C.CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "named symbol not found")
)

func known(code int, name, text string) *Error {
	return &Error{Op: "cuda", Code: code, Name: name, Text: text}
}

func (e *Error) Error() string { return e.Op + ": " + e.Name + ": " + e.Text }

// Is reports whether target is an *Error with the same code.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// CannotCompile reports whether err says that the driver's PTX compiler is missing or turned off.
func CannotCompile(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Code == C.CUDA_ERROR_JIT_COMPILER_NOT_FOUND || e.Code == C.CUDA_ERROR_JIT_COMPILATION_DISABLED)
}

func check(op string, code C.CUresult) error {
	if code == 0 {
		return nil
	}
	return describe(op, code)
}

func describe(op string, code C.CUresult) *Error {
	if code == C.TA_MISSING_SYMBOL {
		e := *ErrMissingSymbol
		e.Op = op
		return &e
	}
	e := &Error{Op: op, Code: int(code), Name: fmt.Sprintf("CUDA_ERROR_%d", code), Text: "the driver has no name for this code"}
	var text *C.char
	if C.ta_cuGetErrorName(0, code, &text) == 0 && text != nil {
		e.Name = C.GoString(text)
	}
	if C.ta_cuGetErrorString(0, code, &text) == 0 && text != nil {
		e.Text = C.GoString(text)
	}
	return e
}

// Check returns the error for a CUresult that other C code got from the driver, or nil for success.
func Check(op string, code int) error { return check(op, C.CUresult(code)) }
