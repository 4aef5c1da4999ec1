"""One seeded fault on NVIDIA's NCCL, judged live, from separate nodes and after SIGKILL."""

import json
import random
import time

from real_nccl.rig import Rig
from transport.steps import named_by, names_a_place

RANKS = 4
FAULTS = ["lost-sends", "blocked-sends", "frozen-kernel", "unstarted-kernel"]
TRANSPORT = {"NCCLSPY_TRANSPORT": 1}


def truth_of(fault, rank):
    if fault.endswith("sends"):
        link = (rank, (rank + 1) % RANKS)
        return "LINK_STUCK", [], [link], sorted(link)
    return "KERNEL_STUCK" if fault == "frozen-kernel" else "STREAM_STUCK", [rank], [], []


def start(rig, fault, rank, seed):
    chance = random.Random(seed)
    traffic = {
        "RIG_OPERATION": chance.choice(["all-reduce", "all-reduce", "exchange"]),
        "RIG_BYTES": chance.choice([1 << 16, 1 << 20, 12 << 20]),
        "RIG_AHEAD": chance.choice([1, 1, 3]),
        "RIG_ROUNDS": 1000,
        "RIG_PAUSE_MICROSECONDS": chance.choice([0, 20000]),
        "RIG_SEED": seed,
    }
    moment = {
        "RIG_FAULT": fault,
        "RIG_FAULT_ROUND": chance.randint(1, 6),
        "RIG_FAULT_STEP": chance.randrange(32),
        "RIG_FAULT_BYTES": chance.choice([0, chance.randrange(1 << 18)]),
    }
    rig.start_traffic(RANKS, traffic, {rank: moment})
    rig.wait_for_fault()


def merged_from_nodes(rig, seed):
    """Each rank's segment is saved on its own, one after another."""
    segments = sorted(rig.segments.glob("*.segment"))
    random.Random(seed).shuffle(segments)
    snapshots = [rig.folder / f"node{i}.ncclspy" for i in range(len(segments))]
    for segment, snapshot in zip(segments, snapshots, strict=True):
        rig.run_collector(segment, "--save", snapshot)
        time.sleep(0.1)
    return json.loads(rig.run_collector(*snapshots, "--stall-after", 1, "--format", "json").stdout)


def run_fault(folder, fault, rank, seed):
    """What the first report to name a place says, and what the later ones say."""
    with Rig(folder, TRANSPORT) as rig:
        start(rig, fault, rank, seed)
        reports = {"live": rig.wait_for_report(names_a_place, "--no-inspect", timeout=30)}
        reports["merged"] = merged_from_nodes(rig, seed)
        rig.kill()
        reports["killed"] = rig.collect()
    return {view: named_by(report["verdict"]) for view, report in reports.items()}
