"""Runs Python jobs under the preload, and reads the little of a segment that tests here need."""

import json
import re
import struct
from pathlib import Path

import pytest

from harness import SIM, Job
from harness.paths import CACHE

PROGRAMS = Path(__file__).parent / "programs"
SHARED = {
    "NCCL_LIBRARY": SIM / "libnccl.so.2",
    "PYTHONPATH": PROGRAMS,
    "PYTHONDONTWRITEBYTECODE": 1,
}
PROCESS, CALLS, ERRORS, STACKS, PYTHON_FRAMES, STRINGS = 1, 6, 10, 11, 12, 15
NATIVE_FRAMES, MODULES, PYTHON_LISTS, NATIVE_LISTS = 13, 14, 17, 18
ALL_REDUCE, BROADCAST, ALL_TO_ALL_V, INIT = 1, 2, 9, 15


def installed(version):
    python = CACHE / f"python-{version}/bin/python"
    return pytest.param(python, id=version, marks=pytest.mark.suite("preload"))


SUPPORTED_PYTHONS = [installed(f"3.{minor}") for minor in range(9, 16)]


class Segment:
    def __init__(self, path):
        self.data = Path(path).read_bytes()
        (count,) = struct.unpack_from("I", self.data, 12)
        sections = struct.iter_unpack("IIQQ", self.data[48 : 48 + 24 * count])
        self.sections = {kind: rest for kind, *rest in sections}

    def record(self, kind, position, layout):
        size, offset, _ = self.sections[kind]
        return struct.unpack_from(layout, self.data, offset + position * size)

    def slots(self, kind, layout):
        records = (self.record(kind, i, "I" + layout) for i in range(self.sections[kind][2]))
        return [rest for version, *rest in records if version and version % 2 == 0]

    def up_to_nul(self, kind, offset):
        start = self.sections[kind][1] + offset
        return self.data[start : self.data.index(0, start)]

    def text(self, offset):
        return self.up_to_nul(STRINGS, offset).decode()

    def frame_list(self, kind, offset):
        numbers = re.findall(rb"[\x80-\xff]*[^\x80-\xff]", self.up_to_nul(kind, offset))
        return [sum((byte & 0x7F) << 7 * i for i, byte in enumerate(one)) for one in numbers]

    def calls(self):
        return sorted(self.slots(CALLS, "3xB16xQ20xHH"), key=lambda call: call[1])

    def ops(self):
        return [op for op, *_ in self.calls()]

    def all_reduces(self):
        """The ids of each one's stack and of its earlier Python stack, in order."""
        return [(stack, earlier) for op, _, stack, earlier in self.calls() if op == ALL_REDUCE]

    def stack(self, stack):
        """Its flags, site, Python frames as [function, file, line], and native frame count."""
        flags, site, python, native = self.record(STACKS, stack, "4xIQII")
        frames = []
        for position in self.frame_list(PYTHON_LISTS, python):
            line, function, file = self.record(PYTHON_FRAMES, position, "4xiII")
            frames.append([self.text(function), self.text(file), line])
        return flags, site, frames, len(self.frame_list(NATIVE_LISTS, native))

    def native_frames(self, stack):
        """Each one's library and offset, innermost first."""
        (native,) = self.record(STACKS, stack, "20xI")
        positions = self.frame_list(NATIVE_LISTS, native)
        frames = (self.record(NATIVE_FRAMES, position, "4xIQ") for position in positions)
        return [(self.text(*self.record(MODULES, module, "I")), at) for module, at in frames]

    def errors(self):
        return [
            (code, text.rstrip(b"\0").decode()) for code, text in self.slots(ERRORS, "12xi4x488s")
        ]


def run_program(folder, command, env=None, preload=True):
    """Returns what it printed as JSON, the preload's warnings, and the segments."""
    with Job(folder, SHARED | (env or {}), preload) as job:
        job.start(command)
        job.wait_for_success()
        lines = job.output().splitlines()
    printed = [json.loads(line) for line in lines if line.startswith(("[", "{"))]
    warnings = [line for line in lines if line.startswith("ncclspy[")]
    return printed, warnings, [Segment(path) for path in job.segments.glob("*.segment")]
