"""What `ncclspy-collect --node` adds about live processes, and that looking harms none."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, COLLECT, wait_for
from live.steering import PROGRAM, SteeredJob, blame, line_of


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path) as job:
        yield job


def inspection_of(report, rank):
    return report["ranks"][rank].get("inspection")


def functions(current):
    return [frame["function"].split("::")[-1] for frame in current["stack"]]


def status_field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(name))


def test_a_moving_job_is_not_looked_at(job):
    job.start_running()
    for report in job.sample_while_healthy(stall_after=2, collectives=300):
        assert [inspection_of(report, rank) for rank in (0, 1)] == [None, None]


def test_a_sleeping_culprit_is_shown_with_its_loaders_folded(job):
    job.start_running()
    job.order(1, "loaders")
    report = job.wait_for_verdict("missing", [1])
    assert inspection_of(report, 0) is None
    # A thread of NCCL's is shown too, if it happens to be running.
    main, loaders = (stack for stack in inspection_of(report, 1)["stacks"] if stack["main_thread"])
    own = [frame for frame in main["stack"] if frame.get("file", "").endswith("steered_job.cc")]
    assert own[0]["line"] == line_of("sleeping")
    assert own[-1]["function"] == "main"
    assert "WorkAsLoader()" in functions(loaders)
    assert len(loaders["pids"]) == 3


def test_threads_and_children_that_were_left_out_are_gaps(job):
    job.start_running()
    job.order(1, "crowd")
    gaps = job.wait_for_verdict("missing", [1])["gaps"]
    assert "On rank 1, only the first 256 threads were looked at." in gaps
    assert "On rank 1, only the first 32 child processes were looked at." in gaps


def test_the_preloads_own_thread_is_never_shown(job):
    pid = job.start_running()[0].pid
    job.order(0, "spin")
    job.wait_for_verdict("missing", [0])
    tasks = Path(f"/proc/{pid}/task").iterdir()
    [heartbeat] = [int(task.name) for task in tasks if (task / "comm").read_text() == "ncclspy\n"]
    # Behind the spinning thread on one core, it is often waiting to run.
    for thread in (pid, heartbeat):
        os.sched_setaffinity(thread, [min(os.sched_getaffinity(0))])
    os.sched_setscheduler(heartbeat, os.SCHED_IDLE, os.sched_param(0))
    for _ in range(8):
        stacks = inspection_of(job.wait_for_verdict("missing", [0]), 0)["stacks"]
        assert "ncclspy" not in [stack["thread"] for stack in stacks]


def test_a_spinning_culprit_is_shown_and_runs_on(job):
    culprit = job.start_running()[0]
    job.order(0, "spin")
    inspection = inspection_of(job.wait_for_verdict("missing", [0]), 0)
    assert inspection["state"] == "running"
    assert "SpinUntilOrdered()" in functions(inspection["stacks"][0])
    assert (status_field(culprit.pid, "State"), status_field(culprit.pid, "TracerPid")) == (
        "R",
        "0",
    )
    job.order(0, "stop")
    job.wait_for_success()


def test_a_wait_in_the_kernel_is_not_interrupted(job):
    job.start_running()
    job.order(0, "poll")
    for _ in range(3):
        inspection = inspection_of(job.wait_for_verdict("missing", [0]), 0)
        assert "PollUntilOrdered()" in functions(inspection["stacks"][0])
    job.order(0, "stop")
    job.wait_for_success()


def test_a_stopped_culprit_stays_stopped_until_continued(job):
    culprit = job.start_running()[1]
    job.order(1, "sleep")
    os.kill(culprit.pid, signal.SIGSTOP)
    assert inspection_of(job.wait_for_verdict("missing", [1]), 1)["state"] == "stopped"
    assert status_field(culprit.pid, "State") == "T"
    os.kill(culprit.pid, signal.SIGCONT)
    job.order(1, "stop")
    job.wait_for_success()


def test_ranks_at_rest_are_idle_not_stalled(job):
    job.start_running()
    job.order(0, "rest")
    report = job.wait_for_report(lambda report: inspection_of(job.checked(report), 1))
    assert blame(report) == ("idle", [])


def test_a_rank_that_has_not_called_nccl_is_found_behind_its_shell(job):
    job.order(1, "sleep", wait=False)
    job.start_ranks(["bash", "-c", f"{PROGRAM}; exit"], 2)
    job.wait_for_output("rank 1: sleep")
    report = job.wait_for_verdict("init", [1])
    assert "SleepUntilOrdered()" in functions(inspection_of(report, 1)["stacks"][0])


def test_without_segments_the_ranks_that_have_not_started_are_named(job):
    job.order(0, "sleep", wait=False)
    [rank] = job.start_ranks([PROGRAM], 1)
    job.wait_for_output("rank 0: sleep")
    result = job.run_collector("--node")
    assert result.returncode == 2
    assert f"has the preload but no NCCL call yet (pid {rank.pid})" in result.stderr


def test_what_a_rank_left_behind_is_no_unstarted_rank_but_a_later_one_is(job):
    # Start times count in ticks, so the rank must outlive the helper's start by one.
    job.start_ranks(["bash", "-c", f"sleep 600 & sleep 0.1; exec {PROGRAM}"], 1)
    job.wait_for_output("running")
    job.order(0, "stop")
    job.wait_for_success()
    assert job.collect()["gaps"] == []

    job.order(0, "sleep", wait=False)
    [later] = job.start_ranks([PROGRAM], 1)
    job.wait_for_output("rank 0: sleep")
    [gap] = job.collect()["gaps"]
    assert f"no NCCL call yet (pid {later.pid})" in gap


def test_nor_is_the_helper_of_a_rank_that_is_halfway_through_its_exit(job):
    # As while a large process is torn down, the main thread is gone and another holds the lock.
    script = f"""if True:
        import ctypes, subprocess, threading, time
        class UniqueId(ctypes.Structure):
            _fields_ = [("bytes", ctypes.c_char * 128)]
        nccl = ctypes.CDLL({str(BUILD / "tests/libinstant_nccl.so")!r})
        nccl.ncclCommInitRank(ctypes.byref(ctypes.c_void_p()), 2, UniqueId(), 0)
        subprocess.Popen(["sleep", "600"])
        time.sleep(0.1)
        threading.Thread(target=time.sleep, args=[600]).start()
        ctypes.CDLL(None).pthread_exit(None)"""
    [rank] = job.start_ranks([sys.executable, "-c", script], 2, only=[0])
    try:
        wait_for(lambda: status_field(rank.pid, "State") == "Z", "the main thread to end")
        assert "no NCCL call yet" not in str(job.collect()["gaps"])
    finally:
        rank.kill()


def test_without_permission_the_verdict_stands_and_says_how_to_get_it(job):
    job.start_running(env={"UNTRACEABLE": 1})
    job.order(1, "sleep")
    job.wait_for_verdict("missing", [1])
    powerless = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    command = [*powerless, COLLECT, "--node", "--stall-after=1", "--format=json"]
    environment = job.environment({"LD_PRELOAD": None})
    report = json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)
    assert blame(report) == ("missing", [1])
    assert inspection_of(report, 1)["state"] in ("sleeping", "running")
    assert any("SYS_PTRACE" in gap for gap in report["gaps"])
