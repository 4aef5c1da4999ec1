"""Jobs on the simulator whose ranks take network steps, and the judging of their verdicts."""

import json
from collections import Counter

from harness import BUILD, Job

FOLDER = BUILD / "tests/transport"
# Small buffers give many steps from little data.
SETTINGS = {
    "NCCLSPY_TRANSPORT": 1,
    "NCCLSPY_SEGMENT_SIZE": "1M",
    "NCCLSPY_SIM_STEPS_ONLY": 1,
    "NCCL_BUFFSIZE": 32768,
    "NCCL_P2P_NET_CHUNKSIZE": 4096,
}


class StepsJob(Job):
    def __init__(self, folder, env=None):
        super().__init__(folder, SETTINGS | (env or {}))

    def run(self, arguments, env=None, ranks=4, per_host=1, program="steps_job"):
        own = {
            rank: {"NCCL_HOSTID": f"host{rank // per_host}", "LOCAL_RANK": rank % per_host}
            for rank in range(ranks)
        }
        return self.start_ranks([FOLDER / program, *arguments.split()], ranks, env, own)


def plugin(version):
    return FOLDER / f"libnccl-profiler-other{version}.so"


def counts_in(folder):
    """What such a plugin has counted, over all ranks."""
    return sum((Counter(json.loads(p.read_text())) for p in folder.glob("[0-9]*.json")), Counter())


def links_of(verdict):
    return [(link["sender"], link["receiver"]) for link in verdict["stuck_links"]]


def named_by(verdict):
    """Everything that a verdict says about where the fault is."""
    suspects = verdict.get("suspects", [])
    return verdict.get("code"), verdict["culprits"], links_of(verdict), suspects


def names_a_place(report):
    return any(named_by(report["verdict"])[1:])
