"""How the preload becomes NCCL's profiler, and how it treats one that the job has already."""

import shutil

import pytest

from transport.steps import FOLDER, StepsJob, counts_in, links_of, names_a_place, plugin

FAULT = {"NCCLSPY_SIM_LINK": "lose:3:2:2:3"}
COLL, PROXY_OP, PROXY_STEP, KERNEL = 2, 8, 16, 64


def finds_the_link(job, env, program="steps_job"):
    job.run("all-reduce", FAULT | env, program=program)
    job.wait_for_output("issued round 3", 4)
    report = job.wait_for_report(names_a_place)
    assert links_of(report["verdict"]) == [(2, 3)]
    return report


def finish(job, env, pattern="all-reduce", per_host=1):
    """What the other profiler counted, over all ranks."""
    job.run(pattern, env | {"OTHER_PROFILER_DIR": job.folder}, per_host=per_host)
    job.wait_for_success()
    return counts_in(job.folder)


@pytest.mark.parametrize("version", [22705, 22809, 22902, 23203])
def test_each_interface_version_works_with_nothing_else_set(job, version):
    assert finds_the_link(job, {"NCCLSPY_SIM_NCCL_VERSION": version})["gaps"] == []


@pytest.mark.parametrize(
    ("env", "gap", "warning"),
    [
        ({"NCCLSPY_SIM_NCCL_VERSION": 22602}, "needs NCCL 2.27", "this is 2.26"),
        ({"NCCL_PROFILER_PLUGIN": "none"}, "NCCL_PROFILER_PLUGIN is none", None),
        ({"NCCL_PROFILER_PLUGIN": plugin(3)}, "job's own NCCL profiler", "interface version"),
    ],
)
def test_the_report_says_why_nothing_was_counted(job, env, gap, warning):
    finish(job, env)
    report = job.collect()
    assert report["verdict"]["kind"] == "healthy"
    assert [gap in text for text in report["gaps"]] == [True]
    assert warning in job.output() if warning else "ncclspy" not in job.output()


@pytest.mark.parametrize(
    ("env", "pattern", "per_host"),
    [
        ({"NCCL_PROFILER_PLUGIN": plugin(4)}, "all-to-all", 1),
        ({"NCCL_PROFILER_PLUGIN": plugin(5)}, "all-reduce --graph=1", 1),
        ({"NCCL_PROFILER_PLUGIN": "other5", "LD_LIBRARY_PATH": FOLDER}, "two-comms", 1),
        ({"NCCL_NET_PLUGIN": plugin("5net")}, "all-reduce", 1),
        ({"NCCL_PROFILER_PLUGIN": plugin(5), "NCCLSPY_SIM_PXN": 1}, "all-reduce", 2),
        ({"NCCL_PROFILER_PLUGIN": plugin(5), "OTHER_PROFILER_MASK": COLL}, "all-reduce", 1),
        ({"NCCL_PROFILER_PLUGIN": plugin(4), "OTHER_PROFILER_MASK": KERNEL}, "ring", 1),
        (
            {"NCCL_PROFILER_PLUGIN": plugin(5), "OTHER_PROFILER_DECLINE": COLL | PROXY_STEP},
            "all-reduce",
            1,
        ),
    ],
)
def test_another_profiler_gets_what_it_gets_without_the_preload(tmp_path, env, pattern, per_host):
    counts = []
    for transport in (0, 1):
        with StepsJob(tmp_path / str(transport), {"NCCLSPY_TRANSPORT": transport}) as job:
            counted = finish(job, env, pattern, per_host)
            assert job.collect()["gaps"] == []
        # How often a refused send repeats is a matter of timing, and the hash is random.
        counts.append({name: n for name, n in counted.items() if name not in ("state 20", "hash")})
    assert counts[0] == counts[1]
    assert counts[1]["init"] >= 4
    assert not [name for name in counts[1] if name.startswith("error")]


@pytest.mark.parametrize(
    "env",
    [
        {"NCCL_PROFILER_PLUGIN": plugin(4)},
        {"NCCL_PROFILER_PLUGIN": plugin(5), "OTHER_PROFILER_DECLINE": COLL | PROXY_OP},
        {"NCCL_PROFILER_PLUGIN": plugin(5), "OTHER_PROFILER_FAIL": 1},
        {"NCCL_PROFILER_PLUGIN": "not-installed"},
        {"NCCL_NET_PLUGIN": plugin("5net")},
    ],
)
def test_the_link_is_found_beside_another_profiler(job, env):
    finds_the_link(job, env)
    assert ("does not load" in job.output()) == ("not-installed" in env.values())


def test_a_profiler_under_the_default_name_is_not_shadowed(job, tmp_path):
    shutil.copy(plugin(5), tmp_path / "libnccl-profiler.so")
    assert finish(job, {"LD_LIBRARY_PATH": tmp_path})["start Coll"] == 4 * 5


def test_a_profiler_whose_handles_leave_no_room_keeps_working_alone(job):
    counts = finish(job, {"NCCL_PROFILER_PLUGIN": plugin(5), "OTHER_PROFILER_HIGH_BITS": 1})
    assert counts["start Coll"] == counts["stop Coll"] == 4 * 5
    assert counts["start ProxyOp"] == counts["stop ProxyOp"] > 0
    assert not [name for name in counts if name.startswith("error")]
    assert ["job's own NCCL profiler" in gap for gap in job.collect()["gaps"]] == [True]


def test_a_full_table_of_links_is_a_gap_and_blames_nobody(job):
    env = {"NCCLSPY_SEGMENT_SIZE": "256K", "NCCLSPY_SIM_FREEZE": "t3:0:5"}
    job.run("all-to-all --count=16384", env, ranks=48)
    job.wait_for_output("issued round 3", 48)
    report = job.wait_for_verdict("stalled")
    assert not names_a_place(report)
    assert any("table of network links filled up" in gap for gap in report["gaps"])
    assert "Raise NCCLSPY_SEGMENT_SIZE" in job.output()
