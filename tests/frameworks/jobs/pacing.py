"""Sleeps that stand for a job's computation, since the simulator models no timing.

PACE is "SECONDS,SLOW_RANKS,FACTOR,FIRST_SLOW_STEP,STEPS", with "+" between ranks.
"""

import os
import statistics
import time

seconds, slow_ranks, factor, first_slow_step, steps = os.environ["PACE"].split(",")
is_slow = os.environ["RANK"] in slow_ranks.split("+")
step = 0


def compute():
    time.sleep(float(seconds) * (float(factor) if is_slow and step >= int(first_slow_step) else 1))


def each_step():
    """At the end, rank 0 prints what the slow steps really lost against those before them."""
    global step
    durations = []
    for step in range(1, int(steps) + 1):
        began = time.monotonic()
        yield step
        durations.append(time.monotonic() - began)
    before, after = durations[2 : int(first_slow_step) - 1], durations[int(first_slow_step) :]
    if os.environ["RANK"] == "0" and before:
        print(f"really lost {1 - statistics.median(before) / statistics.median(after)}")
