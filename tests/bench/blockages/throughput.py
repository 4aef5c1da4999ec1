"""All-reduce throughput on NVIDIA's NCCL without a GPU, with and without transport counters."""

import argparse
import statistics
import tempfile
from pathlib import Path

from real_nccl.rig import Rig

# Rounds for about a second of each size.
SIZES = {1 << 16: 3000, 16 << 20: 50}


def throughput(size, transport):
    env = {"NCCLSPY_TRANSPORT": transport}
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), env) as rig:
        traffic = {"RIG_BYTES": size, "RIG_ROUNDS": SIZES[size], "RIG_CHECK": 0, "RIG_SPIN": 1}
        rig.start_traffic(2, traffic)
        rig.wait_for_success()
        return rig.throughput(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    options = parser.parse_args()
    for size in SIZES:
        ratios = []
        for pair in range(options.pairs):
            rates = {on: throughput(size, on) for on in ([0, 1] if pair % 2 else [1, 0])}
            ratios.append(rates[1] / rates[0])
        low, middle, high = statistics.quantiles(ratios)
        print(
            f"{size >> 10} KiB on 2 ranks: throughput with the counters is {middle:.3f} of that"
            f" without (quartiles {low:.3f} and {high:.3f}, {options.pairs} pairs)"
        )


if __name__ == "__main__":
    main()
