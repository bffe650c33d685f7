// Counts, on rank 0, the collectives of package ranks and their bytes, by standing between it and MPI as a profiler does.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ipc.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

// A round in shared memory would not be seen, so the process is denied the segment for one. MPI asks with other flags.
__attribute__((constructor)) static void deny_boards(void) {
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_shmget, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPC_CREAT | 0600, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSPC),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
		perror("deny shared memory");
		exit(1);
	}
}

static _Atomic intptr_t rounds, bytes;

intptr_t owner_rounds(intptr_t unused) { return rounds; }

intptr_t owner_bytes(intptr_t unused) { return bytes; }

static void add(int count, MPI_Datatype type) {
	int size;
	PMPI_Type_size(type, &size);
	bytes += (intptr_t)count * size;
}

static void add_parts(const int *counts, MPI_Datatype type, MPI_Comm comm) {
	int ranks;
	PMPI_Comm_size(comm, &ranks);
	for (int rank = 0; rank < ranks; rank++) add(counts[rank], type);
}

// However many ranks there are, rank 0 sends rank 1 one message in each round.
int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
	if (to == 1) {
		rounds++;
		add(count, type);
	}
	return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
	add(count, type);
	return PMPI_Bcast(data, count, type, root, comm);
}

int MPI_Reduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
	add(count, type);
	return PMPI_Reduce(in, out, count, type, op, root, comm);
}

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
	add(count, type);
	return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Allgatherv(const void *in, int count, MPI_Datatype in_type, void *out, const int *counts, const int *offsets, MPI_Datatype type,
		MPI_Comm comm) {
	add_parts(counts, type, comm);
	return PMPI_Allgatherv(in, count, in_type, out, counts, offsets, type, comm);
}

int MPI_Igatherv(const void *in, int count, MPI_Datatype in_type, void *out, const int *counts, const int *offsets, MPI_Datatype type,
		int root, MPI_Comm comm, MPI_Request *request) {
	add_parts(counts, type, comm);
	return PMPI_Igatherv(in, count, in_type, out, counts, offsets, type, root, comm, request);
}
