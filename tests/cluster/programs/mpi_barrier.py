"""Three ranks alternate NCCL and MPI_Barrier until rank 1 errs. Argument: `stuck` or `skips`."""

import ctypes
import os
import sys
import time

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
nccl = ctypes.CDLL(os.environ["NCCL_LIBRARY"])
cuda = ctypes.CDLL(os.environ["CUDA_LIBRARY"])
RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_byte * 128)]


def constant(name):
    return ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))


unique_id, comm, value = UniqueId(), ctypes.c_void_p(), ctypes.byref(ctypes.c_float())
mpi.MPI_Init(None, None)
cuda.cudaSetDevice(RANK)
nccl.ncclGetUniqueId(ctypes.byref(unique_id))
mpi.MPI_Bcast(ctypes.byref(unique_id), 128, constant("byte"), 0, constant("comm_world"))
assert nccl.ncclCommInitRank(ctypes.byref(comm), 3, unique_id, RANK) == 0
for step in range(20):
    nccl.ncclAllReduce(value, value, ctypes.c_size_t(1), 7, 0, comm, None)
    cuda.cudaDeviceSynchronize()
    if (step, RANK) == (10, 1):
        if sys.argv[1] == "skips":
            continue
        time.sleep(3600)
    mpi.MPI_Barrier(constant("comm_world"))
