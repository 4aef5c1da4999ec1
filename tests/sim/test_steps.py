"""The simulator as a driver of NCCL's profiler interface, seen through a plugin that counts."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import Job
from harness.paths import BUILD

FOLDER = BUILD / "tests/transport"
SEND_STATES = ["state 8", "state 20", "state 9", "stop"]
RECEIVE_STATES = ["state 10", "state 11", "state 12", "stop"]


def plugin(version):
    return FOLDER / f"libnccl-profiler-other{version}.so"


class StepsJob(Job):
    def __init__(self, folder):
        env = {"NCCL_PROFILER_PLUGIN": plugin(5), "OTHER_PROFILER_DIR": folder}
        super().__init__(folder, env, preload=False)
        self.ranks = []

    def run(self, arguments, env=None, ranks=4, per_host=1, rank_env=None, program="steps_job"):
        own = {rank: {"NCCL_HOSTID": f"host{rank // per_host}"} for rank in range(ranks)}
        for rank, extra in (rank_env or {}).items():
            own[rank] |= extra
        self.ranks = self.start_ranks([FOLDER / program, *arguments.split()], ranks, env, own)

    def reports(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("[0-9]*.json")]

    def counts(self):
        total = sum(map(Counter, self.reports()), Counter())
        assert not [name for name in total if name.startswith("error")]
        return total

    def finish(self, *arguments, **options):
        self.run(*arguments, **options)
        self.wait_for_success()
        return self.counts()

    def hang(self, arguments, env, expected, **options):
        """Waits until the connections' counts are as expected, and checks that they stay so."""
        self.run(arguments, env | {"OTHER_PROFILER_EVERY_MS": 20}, **options)

        def seen():
            return {name: progress(self.counts(), name) for name in expected}

        deadline = time.monotonic() + 20
        while seen() != expected and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(0.15)
        assert seen() == expected
        return self.counts()


def progress(counts, connection):
    states = SEND_STATES if connection.startswith("send") else RECEIVE_STATES
    return [counts[f"{connection} {state}"] for state in states]


def steps(counts, side):
    return {
        name.removeprefix(f"{side} ").removesuffix(" steps"): count
        for name, count in counts.items()
        if name.startswith(side) and name.endswith(" steps")
    }


def assert_complete(counts):
    assert steps(counts, "send") == steps(counts, "recv") != {}
    for side in ("send", "recv"):
        for connection, count in steps(counts, side).items():
            assert progress(counts, f"{side} {connection}") == [count] * 4
    for event in ("Group", "Coll", "P2p", "ProxyOp", "KernelCh", "GroupApi", "CollApi", "P2pApi"):
        assert counts[f"start {event}"] == counts[f"stop {event}"]
    assert counts["state 19"] == counts["start ProxyOp"]
    assert counts["state 22"] == counts["start KernelCh"] > 0
    assert counts["init"] == counts["finalize"]


@pytest.fixture
def job(tmp_path):
    with StepsJob(tmp_path) as job:
        yield job


@pytest.mark.parametrize(
    "pattern",
    [
        "all-reduce",
        "all-reduce --graph=1",
        "all-gather",
        "reduce-scatter",
        "broadcast",
        "reduce",
        "ring",
        "all-to-all",
        "pipeline",
        "two-comms",
    ],
)
@pytest.mark.parametrize("env", [{}, {"NCCLSPY_SIM_PXN": 1, "NCCLSPY_SIM_NET_BUFFER": 0}])
def test_both_ends_of_a_connection_take_every_step(job, pattern, env):
    env = env | {"NCCL_BUFFSIZE": 32768, "NCCL_P2P_NET_CHUNKSIZE": 4096}
    counts = job.finish(f"{pattern} --ahead=3", env, ranks=6, per_host=2)
    assert_complete(counts)
    assert (counts["foreign ProxyOp"] > 0) == ("NCCLSPY_SIM_PXN" in env)


def test_rings_cross_between_hosts_at_other_ranks_in_each_channel(job):
    counts = job.finish("all-reduce --rounds=1", per_host=2)
    edges = ["1>2 channel 0", "3>0 channel 0", "0>3 channel 1", "2>1 channel 1"]
    assert steps(counts, "send") == dict.fromkeys(edges, 12)
    assert counts["AllReduce RING SIMPLE"] == 4
    assert len({report["hash"] for report in job.reports()}) == 1
    places = sorted((r["rank"], r["ranks"], r["hosts"]) for r in job.reports())
    assert places == [(rank, 4, 2) for rank in range(4)]


@pytest.mark.parametrize(
    "ranks, per_host, trees",
    [
        (4, 1, ["0-2 2-1 2-3", "3-1 1-2 1-0"]),
        (5, 1, ["0-4 4-2 2-1 2-3", "1-0 0-3 3-2 3-4"]),
        (8, 2, ["0-4 5-2 4-6", "7-3 2-5 3-1"]),
    ],
)
def test_a_tree_is_double_and_binary(job, ranks, per_host, trees):
    counts = job.finish("all-reduce", {"NCCL_ALGO": "Tree"}, ranks=ranks, per_host=per_host)
    assert_complete(counts)
    assert set(steps(counts, "send")) == {
        f"{'>'.join(edge.split('-')[::direction])} channel {channel}"
        for channel, tree in enumerate(trees)
        for edge in tree.split()
        for direction in (1, -1)
    }


# An all-reduce of four ranks takes 12 steps, of which 4 can be under way. So round 3 starts at 24.
@pytest.mark.parametrize(
    "setting, value, into_2, out_of_2, into_3",
    [
        ("LINK", "lose:3:3:2:3", [36, 33, 33, 33], [36, 35, 35, 35], [31, 27, 27, 27]),
        ("LINK", "block:3:3:2:any", [33, 33, 33, 29], [31, 31, 31, 27], [31, 27, 27, 27]),
        ("LINK", "refuse:3:3:h2:3", [33, 33, 33, 29], [31, 28, 27, 27], [31, 27, 27, 27]),
        ("LINK", "refuse-receive:3:3:2:3", [36, 33, 33, 33], [36, 35, 35, 35], [27, 27, 27, 27]),
        ("FREEZE", "3:5:2", [31, 31, 31, 27], [33, 29, 29, 29], [33, 29, 29, 29]),
        ("NO_START", "3:2", [28, 28, 28, 24], [28, 24, 24, 24], [28, 24, 24, 24]),
    ],
)
def test_a_fault_leaves_its_counts(job, setting, value, into_2, out_of_2, into_3):
    expected = {
        "recv 1>2 channel 0": into_2,
        "send 2>3 channel 0": out_of_2,
        "recv 2>3 channel 0": into_3,
    }
    counts = job.hang("all-reduce --ahead=5", {f"NCCLSPY_SIM_{setting}": value}, expected)
    assert counts["start KernelCh"] - counts["stop KernelCh"] == (6 if setting == "NO_START" else 8)
    assert counts["start ProxyOp"] == 4 * 5 * 4
    if value.startswith("refuse:"):
        assert counts["state 20"] > counts["state 9"] + 4


@pytest.mark.parametrize("absence", ["--odd-sleep-ms=-1", "--odd-exit=0"])
def test_an_absent_rank_starves_the_next_and_posts_nothing(job, absence):
    expected = {"send 1>2 channel 0": [34, 30, 30, 30], "recv 2>3 channel 0": [28, 24, 24, 24]}
    job.hang(f"all-reduce --odd-rank=2 --odd-round=3 {absence}", {}, expected)


def test_a_lost_transfer_hangs_only_its_receiver(job):
    expected = {"send 1>2 channel 1": [2, 2, 2, 2], "recv 1>2 channel 1": [2, 1, 1, 1]}
    job.hang("ring --rounds=2 --count=16", {"NCCLSPY_SIM_LINK": "lose:t2:0:1:2"}, expected)
    job.wait_for_output("finished", times=3)
    assert "rank 2 finished" not in job.output()


def test_waiting_ranks_use_no_cpu(job):
    expected = {"send 2>3 channel 0": [4, 1, 0, 0]}
    job.hang("all-reduce", {"NCCLSPY_SIM_LINK": "refuse:1:0:2:3"}, expected)

    def ticks():
        fields = Path(f"/proc/{job.ranks[2].pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    before = ticks()
    time.sleep(0.5)
    assert ticks() - before < 5


def test_a_slow_link_still_moves(job):
    started = time.monotonic()
    assert_complete(job.finish("all-reduce --rounds=2", {"NCCLSPY_SIM_LINK": "slow=30:2:0:2:3"}))
    assert time.monotonic() - started > 12 * 0.03


def test_a_rank_without_the_plugin_takes_its_steps_too(job):
    counts = job.finish("all-reduce", rank_env={1: {"NCCL_PROFILER_PLUGIN": "none"}})
    assert counts["init"] == 3
    assert progress(counts, "recv 1>2 channel 0") == [60] * 4


def test_nccl_can_be_linked_statically(job):
    assert_complete(job.finish("ring", program="steps_job_static"))


@pytest.mark.parametrize(
    "env, events",
    [
        ({"OTHER_PROFILER_MASK": 0}, ""),
        ({"OTHER_PROFILER_MASK": 2}, "GroupApi CollApi Group Coll"),
        ({"OTHER_PROFILER_MASK": 64, "NCCL_PROFILER_PLUGIN": plugin(4)}, "Group Coll KernelCh"),
        ({"OTHER_PROFILER_MASK": 8, "NCCL_PROFILER_PLUGIN": plugin(4)}, "Group Coll ProxyOp"),
    ],
)
def test_a_mask_selects_events_and_their_ancestors(job, env, events):
    counts = job.finish("all-reduce", env, ranks=2)
    assert counts["init"] == 2
    assert {name[6:] for name in counts if name.startswith("start ")} == set(events.split())


def test_a_null_handle_gets_no_more_calls(job):
    counts = job.finish("all-reduce", {"OTHER_PROFILER_DECLINE": 8}, ranks=2)
    assert counts["start ProxyOp"] > 0
    assert counts["stop ProxyStep"] > 0
    assert counts["stop ProxyOp"] == counts["state 19"] == counts["state 8"] == 0


@pytest.mark.parametrize(
    "env, found",
    [
        ({"NCCL_PROFILER_PLUGIN": "other4", "LD_LIBRARY_PATH": FOLDER}, [4]),
        ({"NCCL_PROFILER_PLUGIN": "", "LD_LIBRARY_PATH": "{folder}"}, [4]),
        ({"NCCL_PROFILER_PLUGIN": "None", "LD_LIBRARY_PATH": "{folder}"}, []),
        ({"NCCL_PROFILER_PLUGIN": "absent", "LD_LIBRARY_PATH": "{folder}"}, []),
        ({"NCCL_PROFILER_PLUGIN": "", "LD_PRELOAD": plugin(5)}, []),
        ({"NCCL_PROFILER_PLUGIN": "STATIC_PLUGIN", "LD_PRELOAD": f"{plugin(4)} {plugin(5)}"}, [5]),
        ({"NCCL_PROFILER_PLUGIN": plugin(4), "NCCLSPY_SIM_NCCL_VERSION": 22705}, [4]),
        ({"NCCL_PROFILER_PLUGIN": plugin(5), "NCCLSPY_SIM_NCCL_VERSION": 22705}, []),
        ({"NCCL_PROFILER_PLUGIN": plugin(3)}, []),
        ({"NCCL_PROFILER_PLUGIN": "", "NCCL_NET_PLUGIN": plugin(5)}, []),
        ({"NCCL_PROFILER_PLUGIN": "", "NCCL_NET_PLUGIN": plugin("5net")}, [5]),
        ({"OTHER_PROFILER_FAIL": 1}, []),
    ],
)
def test_a_plugin_is_found_as_nccl_finds_it(job, env, found):
    (job.folder / "libnccl-profiler.so").symlink_to(plugin(4))
    env = {name: str(value).format(folder=job.folder) for name, value in env.items()}
    job.finish("all-reduce --rounds=1", env, ranks=2)
    assert [report["version"] for report in job.reports()] == found * 2


@pytest.mark.parametrize(
    "setting, value",
    [("LINK", "drop:1:0:0:1"), ("LINK", "lose:1:0:0"), ("FREEZE", "3:1"), ("NO_START", "t0:1")],
)
def test_a_mistyped_fault_ends_the_process(job, setting, value):
    job.run("all-reduce", {f"NCCLSPY_SIM_{setting}": value}, ranks=1)
    assert job.wait() == [2]
    assert f"NCCLSPY_SIM_{setting}={value} is not valid" in job.output()
