"""A communicator of one rank through ctypes, the way vLLM and SGLang call NCCL."""

import ctypes
import os

library = ctypes.CDLL(os.environ["NCCL_LIBRARY"])
comm = ctypes.c_void_p()
# Never freed: the stream may still be working on it while the interpreter shuts down.
calloc = ctypes.CDLL(None).calloc
calloc.restype = ctypes.c_void_p
buffer = ctypes.c_void_p(calloc(1, ctypes.sizeof(ctypes.c_float)))
assert library.ncclCommInitAll(ctypes.byref(comm), 1, None) == 0
ARGUMENTS = (buffer, buffer, ctypes.c_size_t(1), 7, 0, comm, None)
all_reduce = library.ncclAllReduce
