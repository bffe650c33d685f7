#ifndef TA_NCCL_SHIM_H
#define TA_NCCL_SHIM_H

#include "types.h"

#include <stdint.h>

enum { TA_NCCL_OLDEST = 21800 };

enum ta_nccl_kind { TA_ALL_REDUCE, TA_REDUCE, TA_REDUCE_SCATTER, TA_BROADCAST, TA_ALL_GATHER, TA_SEND, TA_RECEIVE };

struct ta_nccl_op {
	enum ta_nccl_kind kind;
	uintptr_t src, dst;
	size_t count;
	ncclDataType_t datatype;
	ncclRedOp_t reduction;
	int peer;
};

// Handles are integers, so that cgo has no pointers to check in each call.
struct ta_nccl_comm {
	uintptr_t parent, worker, context;
};

// The outcome of calls of both libraries. At most one is an error.
struct ta_nccl_outcome {
	ncclResult_t nccl;
	int driver;
};

// Finds NCCL's functions in an open library, before anything else is called. Returns the name of one that it lacks, or NULL.
const char *ta_nccl_bind(void *library);
// Does the same for the few functions of the CUDA driver that are called here.
const char *ta_nccl_bind_driver(void *library);

ncclResult_t ta_nccl_version(int *version);
ncclResult_t ta_nccl_unique_id(ncclUniqueId *id);
const char *ta_nccl_error_string(ncclResult_t result);
const char *ta_nccl_last_error(void);
ncclResult_t ta_nccl_state(uintptr_t comm);

// These need the context to be current.
ncclResult_t ta_nccl_join(struct ta_nccl_comm *comm, int size, const ncclUniqueId *id, int rank);
ncclResult_t ta_nccl_split(struct ta_nccl_comm *comm, int rank);
ncclResult_t ta_nccl_finalize(uintptr_t comm);
ncclResult_t ta_nccl_destroy(uintptr_t comm);
ncclResult_t ta_nccl_abort(uintptr_t comm);

// These bind it themselves. A group goes between the two events, unless they are 0.
struct ta_nccl_outcome ta_nccl_group(const struct ta_nccl_comm *comm, uintptr_t stream, const struct ta_nccl_op *ops, size_t count,
	uintptr_t before, uintptr_t after);
struct ta_nccl_outcome ta_nccl_flush(const struct ta_nccl_comm *comm);

#endif
