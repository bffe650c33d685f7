#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>

#define CALL(result, name, parameters) static result(*name) parameters;
#include "calls.h"
#define DRIVER_CALLS \
	CALL(int, cuCtxGetCurrent, (uintptr_t *)) CALL(int, cuCtxSetCurrent, (uintptr_t)) CALL(int, cuEventRecord, (uintptr_t, uintptr_t))
DRIVER_CALLS
#undef CALL

#define CALL(result, name, parameters) \
	if (!(name = dlsym(library, #name))) return #name;

const char *ta_nccl_bind(void *library) {
#include "calls.h"
	return NULL;
}

const char *ta_nccl_bind_driver(void *library) {
	DRIVER_CALLS
	return NULL;
}

ncclResult_t ta_nccl_version(int *version) { return ncclGetVersion(version); }
ncclResult_t ta_nccl_unique_id(ncclUniqueId *id) { return ncclGetUniqueId(id); }
const char *ta_nccl_error_string(ncclResult_t result) { return ncclGetErrorString(result); }
const char *ta_nccl_last_error(void) { return ncclGetLastError(NULL); }
ncclResult_t ta_nccl_finalize(uintptr_t comm) { return ncclCommFinalize((ncclComm_t)comm); }
ncclResult_t ta_nccl_destroy(uintptr_t comm) { return ncclCommDestroy((ncclComm_t)comm); }
ncclResult_t ta_nccl_abort(uintptr_t comm) { return ncclCommAbort((ncclComm_t)comm); }

ncclResult_t ta_nccl_state(uintptr_t comm) {
	ncclResult_t state, result = ncclCommGetAsyncError((ncclComm_t)comm, &state);
	return result ? result : state;
}

static ncclConfig_t configure(int blocking) {
	enum { UNSET = INT_MIN };
	return (ncclConfig_t){
		.size = sizeof(ncclConfig_t), .magic = NCCL_API_MAGIC, .version = TA_NCCL_OLDEST, .blocking = blocking,
		.cgaClusterSize = UNSET, .minCTAs = UNSET, .maxCTAs = UNSET, .splitShare = UNSET, .padding = UNSET,
	};
}

ncclResult_t ta_nccl_join(struct ta_nccl_comm *comm, int size, const ncclUniqueId *id, int rank) {
	ncclConfig_t config = configure(0);
	config.splitShare = 1;
	return ncclCommInitRankConfig((ncclComm_t *)&comm->parent, size, *id, rank, &config);
}

ncclResult_t ta_nccl_split(struct ta_nccl_comm *comm, int rank) {
	ncclConfig_t config = configure(1);
	return ncclCommSplit((ncclComm_t)comm->parent, 0, rank, (ncclComm_t *)&comm->worker, &config);
}

// Runs a statement with the context current, unless binding it sets the CUresult code. Then puts back the thread's own.
#define WITH_CONTEXT(comm, code, statement)                          \
	do {                                                             \
		uintptr_t own;                                               \
		if ((code = cuCtxGetCurrent(&own))) break;                   \
		int other = own != comm->context;                            \
		if (other && (code = cuCtxSetCurrent(comm->context))) break; \
		statement;                                                   \
		if (other) (void)cuCtxSetCurrent(own);                       \
	} while (0)

// NCCL_COMM_BLOCKING=0 makes even the worker return early. An abort of the parent ends this wait too.
static ncclResult_t finish(uintptr_t worker, ncclResult_t result) {
	for (; result == ncclInProgress; sched_yield()) result = ta_nccl_state(worker);
	return result;
}

static ncclResult_t add(ncclComm_t comm, cudaStream_t stream, const struct ta_nccl_op *op) {
	void *src = (void *)op->src, *dst = (void *)op->dst;
	switch (op->kind) {
	case TA_ALL_REDUCE: return ncclAllReduce(src, dst, op->count, op->datatype, op->reduction, comm, stream);
	case TA_REDUCE: return ncclReduce(src, dst, op->count, op->datatype, op->reduction, op->peer, comm, stream);
	case TA_REDUCE_SCATTER: return ncclReduceScatter(src, dst, op->count, op->datatype, op->reduction, comm, stream);
	case TA_BROADCAST: return ncclBroadcast(src, dst, op->count, op->datatype, op->peer, comm, stream);
	case TA_ALL_GATHER: return ncclAllGather(src, dst, op->count, op->datatype, comm, stream);
	case TA_SEND: return ncclSend(src, op->count, op->datatype, op->peer, comm, stream);
	case TA_RECEIVE: return ncclRecv(dst, op->count, op->datatype, op->peer, comm, stream);
	}
	return ncclInvalidArgument;
}

static ncclResult_t add_all(ncclComm_t comm, cudaStream_t stream, const struct ta_nccl_op *ops, size_t count) {
	if (count == 1) return add(comm, stream, ops);
	ncclResult_t result = ncclGroupStart();
	if (result) return result;
	for (size_t i = 0; i < count && !result; i++)
		if ((result = add(comm, stream, &ops[i])) == ncclInProgress) result = ncclSuccess;
	ncclResult_t end = ncclGroupEnd();
	return result ? result : end;
}

struct ta_nccl_outcome ta_nccl_group(const struct ta_nccl_comm *comm, uintptr_t stream, const struct ta_nccl_op *ops, size_t count,
	uintptr_t before, uintptr_t after) {
	struct ta_nccl_outcome out = {0};
	WITH_CONTEXT(comm, out.driver, {
		if (before) out.driver = cuEventRecord(before, stream);
		if (!out.driver) out.nccl = finish(comm->worker, add_all((ncclComm_t)comm->worker, (cudaStream_t)stream, ops, count));
		if (after && !out.driver && !out.nccl) out.driver = cuEventRecord(after, stream);
	});
	return out;
}

struct ta_nccl_outcome ta_nccl_flush(const struct ta_nccl_comm *comm) {
	struct ta_nccl_outcome out = {0};
	WITH_CONTEXT(comm, out.driver, out.nccl = finish(comm->worker, ncclCommFinalize((ncclComm_t)comm->worker)));
	return out;
}
