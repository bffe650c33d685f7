package mpi

import (
	"fmt"
	"reflect"

	"github.com/taenv/taenv/internal/native/dl"
)

// ABI is a binary interface that several libraries share.
type ABI int

// The interfaces that we speak.
const (
	OpenMPI ABI = iota
	MPICH
	Standard
)

// constant is one of MPI's predefined values.
type constant struct {
	name    string  // in mpi.h
	symbol  string  // Open MPI's handles are the addresses of symbols
	numbers [3]int  // by ABI
	value   uintptr // in the library of this process, once it is loaded
}

// constants holds all that define has made.
var constants []*constant

func define(name, symbol string, openMPI, mpich, standard int) *constant {
	c := &constant{name: name, symbol: symbol, numbers: [...]int{OpenMPI: openMPI, MPICH: mpich, Standard: standard}}
	constants = append(constants, c)
	return c
}

var (
	commWorld      = define("MPI_COMM_WORLD", "ompi_mpi_comm_world", 0, 0x44000000, 0x101)
	commNull       = define("MPI_COMM_NULL", "ompi_mpi_comm_null", 0, 0x04000000, 0x100)
	infoNull       = define("MPI_INFO_NULL", "ompi_mpi_info_null", 0, 0x1c000000, 0x130)
	errorsReturn   = define("MPI_ERRORS_RETURN", "ompi_mpi_errors_return", 0, 0x54000001, 0x143)
	commTypeShared = define("MPI_COMM_TYPE_SHARED", "", 0, 1, 221)
	tagUB          = define("MPI_TAG_UB", "", 0, 0x64400001, 501)
	undefined      = define("MPI_UNDEFINED", "", -32766, -32766, -32766)
	inPlace        = define("MPI_IN_PLACE", "", 1, -1, 1)
	threadMultiple = define("MPI_THREAD_MULTIPLE", "", 3, 3, 4096)
	anySource      = define("MPI_ANY_SOURCE", "", -1, -2, -1)
	anyTag         = define("MPI_ANY_TAG", "", -1, -1, -2)
	sourceOffset   = define("offsetof(MPI_Status, MPI_SOURCE)", "", 0, 8, 0)
)

// Reduction is a way of combining numbers.
type Reduction int

// The reductions. Package mpienv explains them.
const (
	Sum Reduction = iota
	Min
	Max
	Product
	LogicalAnd
	LogicalOr
	LogicalXor
	BitwiseAnd
	BitwiseOr
	BitwiseXor
)

var reductions = [...]struct {
	name string
	op   *constant
}{
	Sum:        {"Sum", define("MPI_SUM", "ompi_mpi_op_sum", 0, 0x58000003, 0x21)},
	Min:        {"Min", define("MPI_MIN", "ompi_mpi_op_min", 0, 0x58000002, 0x22)},
	Max:        {"Max", define("MPI_MAX", "ompi_mpi_op_max", 0, 0x58000001, 0x23)},
	Product:    {"Product", define("MPI_PROD", "ompi_mpi_op_prod", 0, 0x58000004, 0x24)},
	LogicalAnd: {"LogicalAnd", define("MPI_LAND", "ompi_mpi_op_land", 0, 0x58000005, 0x30)},
	LogicalOr:  {"LogicalOr", define("MPI_LOR", "ompi_mpi_op_lor", 0, 0x58000007, 0x31)},
	LogicalXor: {"LogicalXor", define("MPI_LXOR", "ompi_mpi_op_lxor", 0, 0x58000009, 0x32)},
	BitwiseAnd: {"BitwiseAnd", define("MPI_BAND", "ompi_mpi_op_band", 0, 0x58000006, 0x28)},
	BitwiseOr:  {"BitwiseOr", define("MPI_BOR", "ompi_mpi_op_bor", 0, 0x58000008, 0x29)},
	BitwiseXor: {"BitwiseXor", define("MPI_BXOR", "ompi_mpi_op_bxor", 0, 0x5800000a, 0x2a)},
}

// Name returns the reduction's name in Go.
func (r Reduction) Name() string { return reductions[r].name }

// Byte is the datatype of bytes that are no number. Every other datatype is the reflect.Kind of a number of fixed size.
const Byte = reflect.Invalid

var datatypes = [...]struct {
	size   int
	handle *constant
}{
	Byte:               {1, define("MPI_BYTE", "ompi_mpi_byte", 0, 0x4c00010d, 0x247)},
	reflect.Int8:       {1, define("MPI_INT8_T", "ompi_mpi_int8_t", 0, 0x4c000137, 0x240)},
	reflect.Int16:      {2, define("MPI_INT16_T", "ompi_mpi_int16_t", 0, 0x4c000238, 0x248)},
	reflect.Int32:      {4, define("MPI_INT32_T", "ompi_mpi_int32_t", 0, 0x4c000439, 0x250)},
	reflect.Int64:      {8, define("MPI_INT64_T", "ompi_mpi_int64_t", 0, 0x4c00083a, 0x258)},
	reflect.Uint8:      {1, define("MPI_UINT8_T", "ompi_mpi_uint8_t", 0, 0x4c00013b, 0x241)},
	reflect.Uint16:     {2, define("MPI_UINT16_T", "ompi_mpi_uint16_t", 0, 0x4c00023c, 0x249)},
	reflect.Uint32:     {4, define("MPI_UINT32_T", "ompi_mpi_uint32_t", 0, 0x4c00043d, 0x251)},
	reflect.Uint64:     {8, define("MPI_UINT64_T", "ompi_mpi_uint64_t", 0, 0x4c00083e, 0x259)},
	reflect.Float32:    {4, define("MPI_FLOAT", "ompi_mpi_float", 0, 0x4c00040a, 0x210)},
	reflect.Float64:    {8, define("MPI_DOUBLE", "ompi_mpi_double", 0, 0x4c00080b, 0x214)},
	reflect.Complex64:  {8, define("MPI_C_FLOAT_COMPLEX", "ompi_mpi_c_float_complex", 0, 0x4c000840, 0x212)},
	reflect.Complex128: {16, define("MPI_C_DOUBLE_COMPLEX", "ompi_mpi_c_double_complex", 0, 0x4c001041, 0x216)},
}

// resolve sets the value of every constant. Symbols are looked up in the global scope, because a C executable holds its
// own copies of those that it uses, and the library then uses the copies too.
func (abi ABI) resolve() error {
	for _, c := range constants {
		c.value = uintptr(c.numbers[abi])
		if abi == OpenMPI && c.symbol != "" {
			if c.value = uintptr(dl.Library{}.Symbol(c.symbol)); c.value == 0 {
				return fmt.Errorf("it lacks %s", c.symbol)
			}
		}
	}
	return nil
}

// mayBeComm reports whether handle has the form of a communicator.
func (abi ABI) mayBeComm(handle uintptr) bool {
	const firstPage = 4096
	switch abi {
	case MPICH:
		const kindMask, commKind, storageShift = 0x3c000000, 0x04000000, 30
		return handle&kindMask == commKind && handle>>storageShift != 0 && handle>>32 == 0
	case Standard:
		const self = 0x102
		return handle >= firstPage || handle == commWorld.value || handle == self
	}
	return handle >= firstPage && handle%8 == 0
}
