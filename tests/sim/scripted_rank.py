"""A rank that takes the actions in ACTIONS, such as "sum send:1:64", and prints each outcome."""

import ctypes
import os
import time
from pathlib import Path

nccl = ctypes.CDLL("libnccl.so.2")
cuda = ctypes.CDLL("libcuda.so.1")
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
comm = ctypes.c_void_p()
buffers = []  # They must outlive a kernel that hangs.
UINT8, SUM = 1, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


def check(result):
    assert result == 0, result


def buffer(content):
    buffers.append(ctypes.create_string_buffer(content, len(content)))
    return buffers[-1], ctypes.c_size_t(len(content))


def message(length):
    """No two neighbouring slots of it are alike."""
    return (bytes(range(1, 252)) * (length // 251 + 1))[:length]


def state():
    error = ctypes.c_int()
    check(nccl.ncclCommGetAsyncError(comm, ctypes.byref(error)))
    return f"error {error.value}" if error.value else "ok"


def wait():
    while cuda.cuStreamQuery(None) != 0 and state() == "ok":
        time.sleep(0.005)
    return state()


def start_sum():
    data, count = buffer(b"\1")
    check(nccl.ncclAllReduce(data, data, count, UINT8, SUM, comm, None))
    return "ok"


def start_send(peer, length):
    check(nccl.ncclSend(*buffer(message(int(length))), UINT8, int(peer), comm, None))
    return "ok"


def receive(peer, length):
    data, count = buffer(bytes(int(length)))
    check(nccl.ncclRecv(data, count, UINT8, int(peer), comm, None))
    outcome = wait()
    if outcome != "ok":
        return outcome
    arrived = data.raw.rstrip(b"\0")
    return f"{len(arrived)} bytes" if arrived == message(len(arrived)) else "wrong data"


def await_file(name):
    while not Path(name).exists():
        time.sleep(0.005)
    return state()


ACTIONS = {
    "start-sum": start_sum,
    "sum": lambda: start_sum() and wait(),
    "start-send": start_send,
    "send": lambda *arguments: start_send(*arguments) and wait(),
    "receive": receive,
    "await": await_file,
    "stream": lambda: "busy" if cuda.cuStreamQuery(None) else "idle",
    "destroy": lambda: nccl.ncclCommDestroy(comm),
    "abort": lambda: nccl.ncclCommAbort(comm),
    "die": lambda: os._exit(0),
}

context, unique_id = ctypes.c_void_p(), UniqueId()
check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), rank))
check(cuda.cuCtxSetCurrent(context))
check(nccl.ncclGetUniqueId(ctypes.byref(unique_id)))  # Equal everywhere under NCCL_COMM_ID.
check(nccl.ncclCommInitRank(ctypes.byref(comm), size, unique_id, rank))
for action in os.environ["ACTIONS"].split():
    name, *arguments = action.split(":")
    print(f"rank {rank} {action} -> {ACTIONS[name](*arguments)}", flush=True)
while True:  # Its end would be one more death.
    time.sleep(60)
