"""Real traces of slow jobs, from ByteDance Seed's StragglerAnalysis (Apache-2.0).

They are kept outside the repository. A row is one operation of one worker, and only those that
communicate become calls. One collective has no row: the last stage's replicas idle together before
"layernorm-grads-all-reduce", where Megatron averages the loss. Each trace is judged without that
call, where its wait passes for work, and with it. The labels and the published slowdowns are the
traces' authors'.
"""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, COLLECT

pytestmark = [pytest.mark.suite("traces"), pytest.mark.parametrize("with_idle_time", [False, True])]

PUBLISHED = {"AR": 1.97, "ST": 1.18, "SE": 1.54}

# The operation, and whom it is with. Clipping all-reduces the gradients' norm.
CALLS = {
    "params-all-gather": ("AllGather", "replicas"),
    "grads-reduce-scatter": ("ReduceScatter", "replicas"),
    "embedding-grads-all-reduce": ("AllReduce", "ends"),
    "optimizer-clip-main-grad": ("AllReduce", "world"),
    "forward-send": ("Send", 1),
    "forward-recv": ("Recv", -1),
    "backward-send": ("Send", -1),
    "backward-recv": ("Recv", 1),
    "idle": ("AllReduce", "replicas"),
}


class Trace:
    def __init__(self, name, with_idle_time):
        import pyarrow.parquet

        file = Path(os.environ["NCCLSPY_TRACES"]) / f"trace-{name}.parquet"
        self.name = name
        self.rows = pyarrow.parquet.read_table(file).to_pylist()
        self.replicas = 1 + max(row["dp_rank"] for row in self.rows)
        self.stages = 1 + max(row["stage"] for row in self.rows)
        self.with_idle_time = with_idle_time
        if with_idle_time:
            self.rows += self._idle_times()

    def _idle_times(self):
        busy_until = {}
        idle = []
        for row in sorted(self.rows, key=lambda row: row["start_ts"]):
            worker = row["step"], row["stage"], row["dp_rank"]
            if (row["optype"], row["stage"]) == ("layernorm-grads-all-reduce", self.stages - 1):
                start = min(busy_until[worker], row["start_ts"])
                idle += [
                    row | {"optype": "idle", "start_ts": start, "duration": row["start_ts"] - start}
                ]
            busy_until[worker] = max(busy_until.get(worker, 0), row["start_ts"] + row["duration"])
        return idle

    def ranks_of_stage(self, stage):
        return [stage * self.replicas + replica for replica in range(self.replicas)]

    def lines(self):
        yield f"ranks {self.stages * self.replicas}"
        for stage in range(self.stages):
            yield f"group replicas{stage} " + " ".join(map(str, self.ranks_of_stage(stage)))
        for first, last in zip(self.ranks_of_stage(0), self.ranks_of_stage(self.stages - 1)):
            yield f"group ends{first} {first} {last}"
        # Steps were sampled from a long run, and each one's times begin at 0.
        began = 0
        ordered = sorted(self.rows, key=lambda row: (row["step"], row["start_ts"], row["optype"]))
        for _, step in itertools.groupby(ordered, key=lambda row: row["step"]):
            rows = list(step)
            yield from (self._call(row, began) for row in rows if row["optype"] in CALLS)
            began += max(row["start_ts"] + row["duration"] for row in rows)
            yield from (f"step {rank} {began}" for rank in range(self.stages * self.replicas))

    def _call(self, row, began):
        op, partners = CALLS[row["optype"]]
        rank = self.ranks_of_stage(row["stage"])[row["dp_rank"]]
        groups = {"replicas": f"replicas{row['stage']}", "ends": f"ends{row['dp_rank']}"}
        peer = rank + partners * self.replicas if op in ("Send", "Recv") else -1
        line, start = 1 + list(CALLS).index(row["optype"]), began + row["start_ts"]
        group = groups.get(partners, "world")
        return f"call {rank} {line} {op} {group} {peer} {start} {start + row['duration']}"

    def report(self):
        text = "\n".join(self.lines()).encode()
        run = {"capture_output": True, "check": True}
        snapshot = subprocess.run([BUILD / "tests/replay_trace"], input=text, **run).stdout
        command = [COLLECT, "--format", "json", "-"]
        report = json.loads(subprocess.run(command, input=snapshot, **run).stdout)
        slowdown = report["slowdown"]
        estimates = [
            slowdown[key] for key in ("lost_fraction", "lost_to_imbalance") if key in slowdown
        ]
        print(
            f"\n{self.name}, {'with' if self.with_idle_time else 'without'} the idle time:",
            f"published {PUBLISHED[self.name]}, estimated",
            " or, with the work spread out, ".join(f"{1 / (1 - lost):.2f}" for lost in estimates),
            *(f"\n  {finding['code']}: {finding['message']}" for finding in report["findings"]),
        )
        if self.with_idle_time:
            assert estimates[0] == pytest.approx(1 - 1 / PUBLISHED[self.name], abs=0.15)
        return report


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_the_worker_that_was_slowed_is_named(with_idle_time):
    report = Trace("AR", with_idle_time).report()
    assert (report["slowdown"]["pattern"], report["slowdown"]["ranks"]) == ("slow_rank", [0])
    assert codes(report) == ["STRAGGLER"]


def test_a_heavy_last_stage_is_named_and_not_the_replica_that_is_usually_last(with_idle_time):
    trace = Trace("ST", with_idle_time)
    report = trace.report()
    assert report["slowdown"]["ranks"] == trace.ranks_of_stage(3)
    assert codes(report) == ["SLOW_STAGE"]


def test_uneven_sequences_make_no_rank_a_culprit(with_idle_time):
    trace = Trace("SE", with_idle_time)
    report = trace.report()
    assert report["slowdown"]["pattern"] == "slow_stage"
    assert report["slowdown"]["ranks"] == trace.ranks_of_stage(1)
    assert "STRAGGLER" not in codes(report)
