"""The output of ncclras, as text and as JSON."""

import json

import pytest

from harness.logs import check_verdict, diagnose, traceback

SIZE = 8


def as_text(usual=40, behind=None, dead=None):
    def place(rank):
        return f"GPU {rank} managed by process {500 + rank} on node 192.0.2.7"

    lines = [
        "NCCL version 2.28.9 compiled with CUDA 13.0",
        "CUDA runtime version 13000, driver version 13000",
        "(total)   per node  per process    (total)  (total)",
        f"      1          {SIZE}            1          {SIZE}        {SIZE}",
        "Communicators... (0.003s)",
        f"    0         1         1         {SIZE}         {SIZE}         {SIZE}   RUNNING  OK",
        "Errors",
    ]
    if dead is not None:
        lines += [
            "DEAD",
            "  1 job process is considered dead (unreachable via the RAS network)",
            f"  Process {500 + dead} on node 192.0.2.7 managing GPU {dead}",
            "#0-0 (00ab) INCOMPLETE",
            "  Missing communicator data from 1 rank",
            f"  Rank {dead} -- {place(dead)}",
        ]
    lines.append("Warnings")
    if behind is not None:
        lines += [
            "#0-0 (00ab) MISMATCH",
            "  Communicator ranks have different AllReduce operation counts",
            f"  {SIZE - 1} ranks have launched up to operation {usual}",
            f"  Rank {behind} has launched up to operation {usual - 1} -- {place(behind)}",
        ]
    return lines


def sample(usual, behind, dead):
    def member(rank, **status):
        return {"rank": rank, "host": "192.0.2.7", "pid": 500 + rank, "status": status}

    ranks = [
        member(rank, init_state=0, async_error=0, abort_flag=False)
        | {"collective_counts": {"Broadcast": 2, "AllReduce": usual - (rank == behind)}}
        for rank in range(SIZE)
        if rank != dead
    ]
    missing = [] if dead is None else [member(dead, unresponsive=True, considered_dead=True)]
    communicator = {"hash": "0xab", "size": SIZE, "ranks": ranks, "missing_ranks": missing}
    return {"nccl_version": "2.28.9", "communicators_count": 1, "communicators": [communicator]}


def as_json(usual=40, behind=None, dead=None):
    return json.dumps(sample(usual, behind, dead), indent=2).splitlines()


def as_json_line(usual=40, behind=None, dead=None):
    return [json.dumps(sample(usual, behind, dead))]


pytestmark = pytest.mark.parametrize("form", [as_text, as_json, as_json_line])


def test_no_difference(form):
    check_verdict(form(), "healthy", [])


def test_one_sample_is_passed_on_and_blames_nobody(form, tmp_path):
    (tmp_path / "ras").write_text("\n".join(form(behind=5)))
    verdict = diagnose(tmp_path / "ras")["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == ("unknown", [])
    assert "rank 5 (process 505 on node 192.0.2.7) at AllReduce #39" in verdict["summary"]


def test_a_second_sample_tells_a_hang_from_a_job_that_moves(form):
    report = check_verdict(form(behind=5) + form(behind=5), "missing", [5])
    assert report["suspect_hosts"] == ["192.0.2.7"]
    check_verdict(form(behind=5) + form(usual=90, behind=5), "unknown", [])


def test_a_sample_that_breaks_off_hides_nothing_after_it(form):
    check_verdict(form()[:3] + traceback("KeyError: 1", 2), "crashed", [2])


def test_the_jobs_own_output_may_lie_within_a_sample(form):
    lines = form(dead=6)
    check_verdict([*lines[:7], "step 5", *lines[7:]], "crashed", [6])


def test_a_rank_that_is_ahead_in_another_operation_is_not_called_missing(form):
    lines = form(behind=5)
    if form is as_text:
        lines[-3:-3] = [line.replace("Reduce", "Gather").replace("39", "41") for line in lines[-3:]]
    else:
        report = sample(40, 5, None)
        report["communicators"][0]["ranks"][5]["collective_counts"]["Broadcast"] += 1
        lines = [json.dumps(report)]
    check_verdict(lines * 2, "unknown", [])


def test_a_dead_process(form):
    check_verdict(form(dead=6), "crashed", [6])
