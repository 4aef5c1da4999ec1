"""Seeded transport faults on the simulator, over patterns, algorithms and shapes of cluster."""

import argparse
import collections
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from transport.steps import StepsJob, links_of, names_a_place

COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce", "two-comms"]
TRANSFERS = ["ring", "all-to-all", "pipeline"]
FAULTS = ["link", "frozen kernel", "unstarted kernel", "absent rank"]
OUTCOMES = ["exact", "its host", "nobody", "wrong", "no hang"]
# A verdict is due after one second. What has not come by now will not.
PATIENCE = 5


def draw(seed):
    chance = random.Random(seed)
    traffic = chance.choice(["ring", "tree", "transfers"])
    per_host = chance.choice([1, 1, 2, 4])
    ranks = per_host * chance.choice([2, 3, 4] if per_host > 1 else [2, 4, 5, 7])
    pattern = chance.choice({"ring": COLLECTIVES, "tree": ["all-reduce"]}.get(traffic, TRANSFERS))
    fault, rank = chance.choice(FAULTS), chance.randrange(ranks)
    count, ahead = chance.choice([256, 16384, 131072]), chance.choice([1, 4])
    arguments = f"{pattern} --rounds=12 --count={count} --ahead={ahead}"
    index = ("t" if traffic == "transfers" else "") + str(chance.randint(3, 6))
    step = chance.choice([0, 1, 3, 10, 1000])
    env = {
        "NCCL_ALGO": "Tree" if traffic == "tree" else "Ring",
        "NCCLSPY_SIM_NET_BUFFER": chance.choice([0, 8]),
        "NCCLSPY_SIM_FAULTY_COMM": 1,
        "NCCLSPY_SIM_PXN": chance.choice([0, 0, 1]),
    }
    if fault == "link":
        mode = chance.choice(["lose", "block", "refuse"])
        env["NCCLSPY_SIM_LINK"] = f"{mode}:{index}:{step}:{rank}:any"
    elif fault == "frozen kernel":
        env["NCCLSPY_SIM_FREEZE"] = f"{index}:{step}:{rank}"
    elif fault == "unstarted kernel":
        env["NCCLSPY_SIM_NO_START"] = f"{index}:{rank}"
    else:
        arguments += f" --odd-rank={rank} --odd-round=5 --odd-sleep-ms=-1"
    shape = "one GPU" if per_host == 1 else "several"
    return (traffic, shape, fault), rank, (arguments, env, ranks, per_host)


def judge(verdict, fault, rank, per_host):
    culprits, links, suspects = verdict["culprits"], links_of(verdict), verdict.get("suspects", [])
    if set(culprits) - {rank} or any(fault != "link" or sender != rank for sender, _ in links):
        return "wrong"
    if fault == "link":
        return "exact" if links else "wrong" if culprits or suspects else "nobody"
    if culprits:
        is_absence = verdict["kind"] == "missing"
        return "exact" if is_absence == (fault == "absent rank") else "wrong"
    if not suspects:
        return "nobody"
    is_its_host = rank in suspects and len({suspect // per_host for suspect in suspects}) == 1
    return "its host" if is_its_host and fault != "absent rank" else "wrong"


def trial(seed):
    kind, rank, launch = draw(seed)
    outcome = "no hang"
    with tempfile.TemporaryDirectory() as folder, StepsJob(Path(folder)) as job:
        job.run(*launch)
        job.wait_for_output("issued round 1", launch[2])
        deadline = time.monotonic() + PATIENCE
        while job.pids() and time.monotonic() < deadline:
            time.sleep(0.2)
            report = job.collect("--no-inspect")
            outcome = judge(report["verdict"], kind[2], rank, launch[3])
            if names_a_place(report):
                break
        if not job.pids():
            outcome = "wrong" if outcome == "wrong" else "no hang"
        if outcome in ("wrong", "nobody"):
            print(f"seed {seed}: {outcome}: {launch}: {report['verdict']['summary']}", flush=True)
    return kind, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    tally = collections.defaultdict(collections.Counter)
    with ThreadPoolExecutor(4) as pool:
        for kind, outcome in pool.map(trial, range(options.seed, options.seed + options.runs)):
            tally[kind][outcome] += 1
    print(f"| Traffic | Per host | Fault | {' | '.join(OUTCOMES)} |")
    for kind, counts in sorted(tally.items()):
        print(f"| {' | '.join([*kind, *(str(counts[outcome]) for outcome in OUTCOMES)])} |")
    return 1 if any(counts["wrong"] for counts in tally.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
