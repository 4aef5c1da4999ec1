"""A stuck link or GPU on the simulator is named by the first report that names anything."""

import json
import os
import signal

import pytest

from harness import NCCLSPY
from transport.steps import FOLDER, links_of, named_by, names_a_place

TREE = {"NCCL_ALGO": "Tree"}
PXN = {"NCCLSPY_SIM_PXN": 1, "NCCLSPY_SIM_NET_BUFFER": 0}


def link(sender, receiver):
    return "LINK_STUCK", [], [(sender, receiver)], sorted([sender, receiver])


def first_to_name_a_place(job):
    job.wait_for_output("issued round 2", len(job.processes))
    live = job.wait_for_report(names_a_place)
    job.kill()
    assert named_by(job.collect()["verdict"]) == named_by(live["verdict"])
    assert live["verdict"]["kind"] == "stalled"
    assert [finding["code"] for finding in live["findings"]] == [live["verdict"]["code"]]
    return live["verdict"]


@pytest.mark.parametrize(
    ("arguments", "env", "per_host", "fault", "expected"),
    [
        ("all-reduce", TREE, 1, "lose:3:1:4:2", link(4, 2)),
        ("all-reduce --graph=1", {}, 1, "block:3:5:7:0", link(7, 0)),
        ("all-gather", PXN, 2, "refuse:3:2:3:4", link(3, 4)),
        ("pipeline", {}, 1, "lose:t3:2:5:4", link(5, 4)),
        ("all-to-all", PXN, 4, "block:t3:0:1:6", link(1, 6)),
    ],
)
def test_stuck_links(job, arguments, env, per_host, fault, expected):
    job.run(arguments, env | {"NCCLSPY_SIM_LINK": fault}, ranks=8, per_host=per_host)
    assert named_by(first_to_name_a_place(job)) == expected


@pytest.mark.parametrize(
    ("fault", "culprits", "senders"),
    [("lose:t3:0:2:any", [2], [2]), ("block:t3:0:h2:any", [], [2, 3])],
)
def test_links_that_share_a_rank_or_a_host_name_it(job, fault, culprits, senders):
    job.run("all-to-all", {"NCCLSPY_SIM_LINK": fault}, ranks=6, per_host=2)
    links = [(sender, receiver) for sender in senders for receiver in (0, 1, 4, 5)]

    # The links come to rest a moment apart, so the first reports may have only some.
    def has_every_link(report):
        verdict = report["verdict"]
        assert set(verdict["culprits"]) <= set(culprits) and set(links_of(verdict)) <= set(links)
        return links_of(verdict) == links

    job.wait_for_output("issued round 2", 6)
    live = job.wait_for_report(has_every_link)
    job.kill()
    for report in (live, job.collect()):
        assert named_by(report["verdict"]) == ("LINK_STUCK", culprits, links, senders)


def test_a_receiver_that_lacks_the_last_steps_is_not_taken_for_absent(job):
    job.run("all-reduce --count=256", {"NCCLSPY_SIM_LINK": "lose:3:11:2:3"})
    verdict = first_to_name_a_place(job)
    assert named_by(verdict) == link(2, 3)
    assert verdict["first_divergence"]["index"] == 3
    assert "rank 2 issued round 4" in job.output()


def test_the_held_call_and_the_ring_are_shown_although_the_hosts_ran_ahead(job):
    fault = {"NCCLSPY_SIM_LINK": "lose:3:2:1:2"}
    job.run("all-reduce --rounds=8 --ahead=8 --count=4096", fault, ranks=6, per_host=2)
    verdict = first_to_name_a_place(job)
    assert verdict["first_divergence"]["index"] == 3
    hops = [(hop["sender"], hop["receiver"], hop["state"]) for hop in verdict["hops"]]
    assert [hop for hop in hops if hop[2] == "stuck"] == [(1, 2, "stuck")]
    assert {hop[:2] for hop in hops if hop[2] == "within_host"} == {(0, 1), (2, 3), (4, 5)}
    assert [hop[1] for hop in hops] == [hop[0] for hop in hops[1:] + hops[:1]]


@pytest.mark.parametrize(
    ("arguments", "env", "per_host", "expected"),
    [
        ("all-reduce", TREE | {"NCCLSPY_SIM_FREEZE": "3:2:5"}, 1, ([5], [])),
        ("ring", {"NCCLSPY_SIM_FREEZE": "t3:2:5"}, 1, ([5], [])),
        ("all-reduce", PXN | {"NCCLSPY_SIM_FREEZE": "3:2:5"}, 4, ([], [4, 5, 6, 7])),
        ("all-reduce --count=256", {"NCCLSPY_SIM_FREEZE": "3:1:5"}, 4, ([], [4, 5, 6, 7])),
        ("all-reduce", {"NCCLSPY_SIM_FREEZE": "3:2:5"}, 8, ([], list(range(8)))),
    ],
)
def test_a_frozen_kernel_is_narrowed_as_far_as_hops_are_seen(
    job, arguments, env, per_host, expected
):
    job.run(arguments, env, ranks=8, per_host=per_host)
    verdict = first_to_name_a_place(job)
    assert named_by(verdict) == ("KERNEL_STUCK", expected[0], [], expected[1])
    assert any("cannot be seen" in reason for reason in verdict["reasons"]) == (per_host > 1)


@pytest.mark.parametrize(
    ("arguments", "fault", "per_host"),
    [
        ("all-reduce", "3:5", 8),
        ("two-comms", "3:5", 2),
        ("pipeline", "t5:5", 1),
        ("all-to-all --count=4096", "t3:5", 8),
        ("ring", "t3:5", 4),
        ("broadcast --count=256 --ahead=3 --rounds=9", "3:7", 4),
    ],
)
def test_a_kernel_that_never_starts_names_its_rank(job, arguments, fault, per_host):
    env = {"NCCLSPY_SIM_NO_START": fault, "NCCLSPY_SIM_FAULTY_COMM": 1}
    job.run(arguments, env, ranks=8, per_host=per_host)
    assert named_by(first_to_name_a_place(job)) == ("STREAM_STUCK", [int(fault[-1])], [], [])


@pytest.mark.parametrize(
    ("arguments", "env", "per_host"),
    [("all-reduce", {}, 1), ("all-reduce", TREE, 2), ("all-to-all", PXN, 4)],
)
def test_an_absent_rank_is_still_missing(job, arguments, env, per_host):
    job.run(f"{arguments} --odd-rank=5 --odd-round=3 --odd-sleep-ms=-1", env, 8, per_host)
    job.wait_for_output("issued round 3", 7)
    report = job.wait_for_report(lambda report: report["verdict"]["waited_seconds"] > 2)
    assert report["verdict"]["kind"] == "missing"
    assert named_by(report["verdict"])[1:] == ([5], [], [])


def test_one_end_of_a_link_proves_nothing(job):
    ranks = job.run("all-reduce", {"NCCLSPY_SIM_LINK": "lose:3:2:2:3"})
    first_to_name_a_place(job)
    (sender,) = job.segments.glob(f"*-{ranks[2].pid}-*.segment")
    sender.unlink()
    verdict = job.collect()["verdict"]
    assert (verdict["kind"], *named_by(verdict)[1:]) == ("unknown", [], [], [])


def test_a_rank_that_is_stopped_within_an_operation_is_named_and_no_link(job):
    # So large that it is still under way when even a busy machine gets to stop the rank.
    arguments = "all-reduce --rounds=1 --count=1048576"
    ranks = job.run(arguments, {"NCCLSPY_SIM_LINK": "slow=100:1:0:0:1"})
    job.wait_for_output("issued round 1", 4)
    job.wait_for_report(lambda report: report["verdict"]["kind"] == "idle")
    os.kill(ranks[2].pid, signal.SIGSTOP)
    verdict = job.wait_for_report(names_a_place)["verdict"]
    assert (verdict["kind"], *named_by(verdict)[1:]) == ("stalled", [2], [], [])


def test_run_turns_the_counters_on_and_announces_the_link(job, tmp_path):
    rank = f"RANK=$r NCCL_HOSTID=host$r {FOLDER / 'steps_job'} all-reduce"
    hook = f"cat > {tmp_path}/report.json"
    options = ["--transport", "--stall-after", 1, "--kill-after", 0.1, "--on-verdict", hook]
    env = {"NCCLSPY_TRANSPORT": None, "LD_PRELOAD": None, "WORLD_SIZE": 3}
    env["NCCLSPY_SIM_LINK"] = "block:3:2:1:2"
    job.start(
        [NCCLSPY, "run", *options, "--", "sh", "-c", f"for r in 0 1 2; do {rank} & done; wait"], env
    )
    assert job.wait() == [124]
    report = json.loads((tmp_path / "report.json").read_text())
    assert named_by(report["verdict"]) == link(1, 2)
    assert report["suspect_hosts"] == [report["verdict"]["stuck_links"][0]["sender_host"]]
    assert "does not reach rank 2" in " ".join(job.output().split())
