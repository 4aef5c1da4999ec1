"""The reported loss beside the real one, which each job measures against its own first steps."""

import argparse
import itertools
import re
import sys
import tempfile
from pathlib import Path

from frameworks.running import is_at_line
from frameworks.slowed import TIMES, slowed_job

MOST_ERROR = 0.05
# The pattern, the seconds of one piece of work, and the rank to slow at each factor.
JOBS = {
    "paced_ddp": ("slow_rank", 0.2, {1.1: 3, 1.2: 0, 1.5: 2, 2: 1}),
    "paced_pipeline": ("slow_stage", 0.04, {1.1: 3, 1.2: 1, 1.5: 0, 2: 2}),
}


def trial(name, times, factor):
    pattern, seconds, ranks = JOBS[name]
    pace = {"seconds": seconds, "rank": ranks[factor], "factor": factor}
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        slowed_job(Path(folder), name, times, **pace, first_slow_step=13, steps=44) as job,
    ):
        job.wait_for_success()
        real = float(re.search(r"really lost (\S+)", job.output())[1])
        found = job.saved_report().get("slowdown")
    row = f"{name:15} {times:10} rank {ranks[factor]} x{factor:<4} really {real:6.1%}"
    if not found:
        print(f"{row}  not reported", flush=True)
        return False
    is_right = (found["pattern"], found["ranks"]) == (pattern, [ranks[factor]])
    is_right &= is_at_line(found["stretch"]["to"], "after_slow_work")
    print(
        f"{row}  reported {found['lost_fraction']:6.1%} by {found['timed_by']} times,",
        f"since step {found.get('since_step')}",
        "" if is_right else f"WRONG: {found['summary']}",
        flush=True,
    )
    return is_right and abs(found["lost_fraction"] - real) <= MOST_ERROR


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--times", nargs="+", choices=TIMES, default=TIMES)
    options = parser.parse_args()
    met = [
        trial(name, times, factor)
        for name, times in itertools.product(options.jobs, options.times)
        for factor in JOBS[name][2]
    ]
    print(f"{sum(met)} of {len(met)} have the rank, the line and the loss within 5 points")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
