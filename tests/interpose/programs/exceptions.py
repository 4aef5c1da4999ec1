"""Raises in the way that its argument names, in a process that is being recorded."""

import os
import sys

import nccl


class Unprintable(Exception):
    def __str__(self):
        os._exit(99)


def fail(error):
    raise error  # line: raise


def call():
    nccl.all_reduce(*nccl.ARGUMENTS)


def handle(error, then=call):
    try:
        fail(error)
    except Exception:
        then()


def recurse(depth):
    return recurse(depth - 1) if depth else fail(ValueError("deep"))


def steps():
    call()
    yield


def in_finally():
    for fails in (False, True):
        try:
            try:
                if fails:
                    fail(KeyError("loss"))
            finally:
                call()
        except KeyError:
            pass


def exit_through_finally():
    try:
        handle(ValueError("bad"), lambda: sys.exit(3))
    finally:
        call()


def deep():
    try:
        recurse(400)
    except ValueError:
        call()


WAYS = {
    "handled": lambda: handle(OSError(28, "No space left on device", "/ckpt")),
    "objects": lambda: handle(Unprintable("größe", 2**70, -5, [1])),
    "long": lambda: handle(ValueError("日本語" * 2000)),
    "generator": lambda: handle(ValueError("outer"), lambda: next(steps())),
    "finally": in_finally,
    "deep": deep,
    "repeat": lambda: [(handle(ValueError("same")), call()) for _ in range(50)],
    "uncaught": lambda: fail(RuntimeError("secret")),
    "sys.exit": lambda: handle(ValueError("bad"), lambda: sys.exit(3)),
    "exit_through_finally": exit_through_finally,
    "os._exit": lambda: handle(ValueError("bad"), lambda: os._exit(4)),
    "clean_exit": lambda: (handle(ValueError("past"), lambda: None), sys.exit(0)),
}
call()
WAYS[sys.argv[1]]()
