"""Two ranks sum in step, until rank 1 sends a broadcast where rank 0 makes its 21st all-reduce."""

import ctypes
import os
import signal

nccl = ctypes.CDLL("libnccl.so.2")
rank = int(os.environ["RANK"])
data, comm = (ctypes.c_float * 64)(), ctypes.c_void_p()
FLOAT32, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


def step(count):
    return nccl.ncclAllReduce(data, data, ctypes.c_size_t(count), FLOAT32, SUM, comm, None)


def announce():
    return nccl.ncclBroadcast(data, data, ctypes.c_size_t(1), FLOAT32, 1, comm, None)


cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), rank) == 0
assert cuda.cuCtxSetCurrent(context) == 0
unique_id = UniqueId()  # Equal on both ranks under NCCL_COMM_ID.
assert nccl.ncclGetUniqueId(ctypes.byref(unique_id)) == 0
assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, unique_id, rank) == 0
for number in range(21):
    assert (announce() if (number, rank) == (20, 1) else step(64 >> number % 2)) == 0
print("waiting", flush=True)
signal.pause()
