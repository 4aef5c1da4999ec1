"""Seeded transport faults on NVIDIA's NCCL: each kind at each position of four ranks."""

import argparse
import collections
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from real_nccl.faults import FAULTS, RANKS, run_fault, truth_of

VIEWS = ["live", "merged", "killed"]


def trial(seed):
    fault, rank = FAULTS[seed % len(FAULTS)], seed // len(FAULTS) % RANKS
    with tempfile.TemporaryDirectory() as folder:
        try:
            said = run_fault(Path(folder), fault, rank, seed)
        except AssertionError as failure:
            said = {"failure": str(failure)[:600]}
    right = [view for view in VIEWS if said.get(view) == truth_of(fault, rank)]
    if right != VIEWS:
        print(f"seed {seed}: {fault} on rank {rank}: {said}", flush=True)
    return fault, ["runs", *right]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    tally = collections.defaultdict(collections.Counter)
    with ThreadPoolExecutor(2) as pool:
        for fault, counted in pool.map(trial, range(options.seed, options.seed + options.runs)):
            tally[fault].update(counted)
    print("| Fault | Runs | Right, live | From separate nodes | After SIGKILL |")
    for fault, counts in tally.items():
        print(f"| {fault} | {' | '.join(str(counts[column]) for column in ['runs', *VIEWS])} |")
    return 0 if all(c[view] == c["runs"] for c in tally.values() for view in VIEWS) else 1


if __name__ == "__main__":
    sys.exit(main())
