"""Calls NCCL from many kinds of Python stack, and prints what the interpreter says each one was."""

import _thread
import asyncio
import json
import sys
import threading
from itertools import chain, starmap

import nccl

seen = []


def frames():
    frame, found = sys._getframe(1), []
    while frame:
        code = frame.f_code
        found.append([getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return found


def call(*_):
    seen.append(frames()), nccl.all_reduce(*nccl.ARGUMENTS)


def recurse(depth):
    return recurse(depth - 1) if depth else call()


def generate():
    yield call()
    yield call()


async def wait():
    await asyncio.sleep(0)
    call()


class Layer:
    def __init__(self):
        call()

    def __del__(self):
        call()

    @property
    def weight(self):
        return sorted([1], key=call)


# Enough rounds for the interpreter to specialise the code, and for every stack to come from cache.
for _ in range(30):
    call()
    call()
    list(generate())
    assert Layer().weight
    recurse(3)
    recurse(4)
asyncio.run(wait())
thread = threading.Thread(target=recurse, args=(2,))
thread.start()
thread.join()

for name in ("café", "训练", "𠀀x"):
    exec(compile(f"def {name}(): call()\n{name}()", f"/{name}/😀.py", "exec"))

# Each is freed before the next is made, so addresses come back with another file, name or line.
for number in range(300):
    source = "\n" * (number % 3) + f"def f{number % 5}(): call()\nf{number % 5}()"
    scope = {"call": call}
    exec(compile(source, f"file{number % 7}.py", "exec"), scope)
    scope.clear()
template = compile("call()", "template.py", "exec")
for number in range(100):
    exec(template.replace(co_firstlineno=1 + number))

sys.setrecursionlimit(2000)
recurse(1000)
# Just below, at and above the 256 frames that are kept.
for depth in range(250, 257):
    recurse(depth)

# Like autograd's threads, this one has a thread state and no frames.
call()
finished = _thread.allocate_lock()
finished.acquire()
steps = chain(starmap(nccl.all_reduce, [nccl.ARGUMENTS]), starmap(finished.release, [()]))
_thread.start_new_thread(list, (steps,))
finished.acquire()
print(json.dumps(seen))
