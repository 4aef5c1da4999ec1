"""Measures how long processes were kept from getting on, without asking ncclspy.

A rank that waits for another sleeps. A rank that is late because it or its helper processes
compute, or because the machine is busy, is running or queued for a CPU. The kernel counts that.
"""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class _Usage:
    parent: int
    # The kernel adds a thread's time in the queue only once that thread gets a CPU.
    wants_to_run_now: bool
    threads: dict  # The seconds that each has spent on a CPU or queued for one.


@dataclass
class _Reading:
    time: float
    machine_stalls: float
    processes: dict  # Pid to _Usage.


def _usage(pid):
    """None if the process has ended."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        names = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return None
    threads = {}
    for name in names:
        with contextlib.suppress(OSError):
            running, queued, _ = Path(f"/proc/{pid}/task/{name}/schedstat").read_text().split()
            threads[name] = (int(running) + int(queued)) / 1e9
    return _Usage(int(parent), state in "RD", threads)


def _machine_stalls():
    """Seconds in which a hypervisor took a CPU away, or some process waited for the disk."""
    stolen = int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")
    with contextlib.suppress(OSError):
        microseconds = Path("/proc/pressure/io").read_text().split()[4].removeprefix("total=")
        return stolen + int(microseconds) / 1e6
    return stolen


class LatenessMeter:
    def __init__(self):
        self._readings = []
        self.read([])

    def read(self, pids):
        processes = {pid: usage for pid in pids if (usage := _usage(pid))}
        self._readings.append(_Reading(time.monotonic(), _machine_stalls(), processes))

    def was_held_up(self, pid, seconds, since):
        """Whether it and its descendants wanted to run for that long, from `since` until now.

        A pid that was never read stands for the whole job. In doubt the answer is yes.
        """
        start = max([0] + [i for i, reading in enumerate(self._readings) if reading.time <= since])
        before, now = self._readings[start], self._readings[-1]
        latest = {}
        for reading in self._readings[start:]:
            latest |= reading.processes
        family = [pid] if pid in latest else list(latest)
        for member in family:  # Grows as descendants are found.
            family += [
                p for p, usage in latest.items() if usage.parent == member and p not in family
            ]

        runnable = now.machine_stalls - before.machine_stalls
        for member in family:
            usage = now.processes.get(member)
            if (
                not usage or usage.wants_to_run_now or not usage.threads
            ):  # Its last time is unknown.
                return True
            earlier = before.processes[member].threads if member in before.processes else {}
            runnable += sum(total - earlier.get(name, 0) for name, total in usage.threads.items())
        return not family or runnable >= seconds
