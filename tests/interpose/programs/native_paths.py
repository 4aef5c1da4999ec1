"""Calls NCCL from one Python line, through each named function of libraries/native_paths.c.

It takes that library and the names. With --frameless, a thread without Python frames calls.
"""

import _thread
import ctypes
import sys
from itertools import chain, starmap

import nccl

ARGUMENTS = (nccl.all_reduce, nccl.buffer, nccl.comm)
library = ctypes.CDLL(sys.argv[1])
functions = [library[name] for name in sys.argv[2:] if name != "--frameless"]

if "--frameless" in sys.argv:
    finished = _thread.allocate_lock()
    finished.acquire()
    calls = [starmap(function, [ARGUMENTS]) for function in functions]
    _thread.start_new_thread(list, (chain(*calls, starmap(finished.release, [()])),))
    finished.acquire()
else:
    for function in functions:
        function(*ARGUMENTS)
