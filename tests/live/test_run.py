"""`ncclspy run` on one node: verdicts, recovery, evidence and killing."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from harness import BUILD, COLLECT
from live.steering import LAUNCHER, PROGRAM, SteeredJob, blame, collect_files


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path) as job:
        yield job


def test_a_healthy_job_leaves_no_word_and_no_file(job):
    job.run(stall_after=2)
    job.sample_while_healthy(stall_after=2, collectives=300)
    job.order(0, "stop")
    job.wait_for_success()
    assert "ncclspy" not in job.output()
    assert not (job.folder / "ncclspy-snapshots").exists()


def test_so_does_one_whose_first_rank_is_the_command_and_ends_first(job):
    script = f"""if True:
        import ctypes, os, time
        joined, lifeline = os.pipe(), os.pipe()
        rank = int(os.fork() == 0)
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        class UniqueId(ctypes.Structure):
            _fields_ = [("bytes", ctypes.c_char * 128)]
        nccl = ctypes.CDLL({str(BUILD / "tests/libinstant_nccl.so")!r})
        nccl.ncclCommInitRank(ctypes.byref(ctypes.c_void_p()), 2, UniqueId(), rank)
        if rank == 0:
            os.read(joined[0], 1)
        else:
            os.write(joined[1], b"x")
            os.close(lifeline[1])
            os.read(lifeline[0], 1)  # Until rank 0 has ended.
            time.sleep(0.5)"""
    job.start([*job.wrapper(stall_after=10), sys.executable, "-c", script], {"LD_PRELOAD": None})
    job.wait_for_success()
    assert len(job.collect()["ranks"]) == 2
    assert "ncclspy" not in job.output()
    assert not (job.folder / "ncclspy-snapshots").exists()


def test_a_hang_is_told_once_and_so_is_its_recovery(job):
    job.run("--save-dir", job.saved, "--verdict-file", "brief", ranks=3)
    job.order(1, "sleep")
    report = job.wait_for_hook()
    assert blame(report) == ("missing", [1])
    assert report["suspect_hosts"] == [report["ranks"][1]["host"]]
    assert "SleepUntilOrdered" in job.output()
    assert (job.folder / "brief").read_text().startswith(f"missing: {report['verdict']['summary']}")
    [snapshot] = job.snapshots()
    assert str(snapshot) in job.output()
    assert blame(collect_files(snapshot)) == ("missing", [1])

    job.order(1, "go")
    job.wait_for_hook(2)
    job.order(0, "stop")
    job.wait_for_success()
    assert job.headlines() == ["MISSING"]
    assert job.output().count("has recovered") == 1
    assert [event for event, _ in job.hook_calls()] == ["verdict", "recovery"]


def test_a_crash_is_told_and_the_status_is_the_commands(job):
    job.run()
    job.order(1, "fail")
    assert job.wait() == [7]
    assert job.headlines() == ["CRASHED"]
    assert blame(collect_files(job.folder / "ncclspy-snapshots")) == ("crashed", [1])


def test_kill_after_saves_then_ends_every_process(job):
    job.run("--save-dir", job.saved, "--kill-after", 0.5)
    job.order(0, "loaders")
    assert job.wait() == [124]
    assert job.pids() == []
    assert job.headlines() == ["MISSING"]
    job.expect_hang_saved_before_kill(0)


def test_sigterm_saves_and_names_no_culprit(job):
    wrapper = job.run("--save-dir", job.saved, stall_after=60)
    wrapper.terminate()
    assert job.wait() == [-signal.SIGTERM]
    [snapshot] = job.snapshots()
    assert f"snapshot saved: {snapshot}" in job.output()
    assert collect_files(snapshot)["verdict"]["culprits"] == []


def stop_from_outside(job, wrappers, report, how):
    if how == "signal":
        for wrapper in wrappers:
            wrapper.terminate()
    else:
        for rank in report["ranks"]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank["pid"], signal.SIGKILL)
    job.wait()


@pytest.mark.parametrize("how", ["signal", "ranks die"])
@pytest.mark.parametrize("wrapper_per_rank", [False, True])
def test_a_culprits_stack_outlives_the_job(job, wrapper_per_rank, how):
    if wrapper_per_rank:
        command = [*job.wrapper("--save-dir", job.saved), PROGRAM]
        wrappers = job.start_ranks(command, 2, {"LD_PRELOAD": None})
        job.wait_for_output("running", 2)
    else:
        wrappers = [job.run("--save-dir", job.saved)]
    job.order(1, "sleep")
    told = job.wait_for_hook()
    stop_from_outside(job, wrappers, told, how)

    rank = collect_files(job.saved)["ranks"][1]
    assert any("SleepUntilOrdered" in str(stack) for stack in rank["inspection"]["stacks"])
    if how == "ranks die":
        assert rank["inspection"]["age_seconds"] > 0
        text = subprocess.run([COLLECT, job.saved], capture_output=True, text=True).stdout
        assert " earlier, at:" in text
        assert "now" not in text.split()


def test_a_stall_outlives_the_job(tmp_path):
    with SteeredJob(tmp_path, {"NCCLSPY_SIM_STALL": "20:0,1"}) as job:
        wrapper = job.run("--save-dir", job.saved)
        stop_from_outside(job, [wrapper], job.wait_for_hook(), "ranks die")
        assert blame(collect_files(job.saved)) == ("stalled", [])


def test_periodic_snapshots_outlive_the_job_and_its_segments(job):
    job.run("--save-dir", job.saved, "--save-every", 0.3, stall_after=600)
    job.order(1, "sleep")
    job.wait_for(lambda: job.snapshots() and blame(job.checked(collect_files(job.saved)))[1])
    job.kill()
    shutil.rmtree(job.segments)
    assert blame(collect_files(job.saved)) == ("missing", [1])
    assert job.headlines() == []


def test_ranks_stuck_in_cuda_are_stalled(tmp_path):
    with SteeredJob(tmp_path, {"NCCLSPY_SIM_STALL": "20:0,1"}) as job:
        job.run()
        assert blame(job.wait_for_hook()) == ("stalled", [])


def test_another_job_on_the_node_is_none_of_its_business(job):
    with SteeredJob(job.folder / "other", {"NCCLSPY_DIR": job.segments}) as other:
        job.run("--kill-after", 0, stall_after=3)
        other.run("--kill-after", 3)
        other.order(0, "sleep")
        assert other.wait() == [124]
    job.order(0, "stop")
    job.wait_for_success()
    assert job.headlines() == []


def test_one_wrapper_per_rank_gives_one_verdict_and_all_exit_124(job):
    command = [*job.wrapper("--save-dir", job.saved, "--kill-after", 1), PROGRAM]
    job.start_ranks(command, 3, {"LD_PRELOAD": None})
    job.wait_for_output("running", 3)
    job.order(2, "sleep")
    assert job.wait() == [124] * 3
    assert job.headlines() == ["MISSING"]
    assert [blame(report) for _, report in job.hook_calls()] == [("missing", [2])]
    assert len(job.snapshots()) == 1
    job.expect_hang_saved_before_kill(2)


def test_a_failing_hook_and_an_unusable_folder_do_not_stop_the_job(job):
    (job.folder / "file").touch()
    job.wrapper = lambda *flags, **options: [
        *SteeredJob.wrapper(job)[:4],
        *("--on-verdict", "echo no >&2; exit 3", "--save-dir", "file/saved", "--"),
    ]
    job.run()
    job.order(1, "sleep")
    job.wait_for_output("--on-verdict failed: exit status 3: no")
    job.order(1, "stop")
    job.wait_for_success()
    assert job.headlines() == ["MISSING"]
    assert job.output().count("no snapshot could be saved") == 1


def test_each_attempt_of_a_restarted_job_is_watched_and_kept(job):
    attempts = 'for SLURM_RESTART_COUNT in 0 1; do export SLURM_RESTART_COUNT; "$@"; done'
    command = [*job.wrapper("--save-dir", job.saved), "sh", "-c", attempts, "sh"]
    launch = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": job.port}
    job.start([*command, *LAUNCHER, PROGRAM, 0, 1], {**launch, "LD_PRELOAD": None})
    job.wait_for_output("running", 2)
    job.order(1, "crash")
    job.wait_for_output("running", 4)
    job.order(0, "sleep")
    job.wait_for_hook(2)
    job.order(0, "stop")
    job.wait_for_success()
    told = [blame(report) for event, report in job.hook_calls() if event == "verdict"]
    assert told == [("crashed", [1]), ("missing", [0])]
    assert [blame(collect_files(path))[0] for path in job.snapshots()] == ["crashed", "healthy"]


def test_the_log_is_quoted_but_not_what_an_earlier_run_left_in_it(job):
    def traceback(error):
        frame = '[rank1]:   File "train.py", line 9, in save'
        return f"[rank1]: Traceback (most recent call last):\n{frame}\n[rank1]: {error}\n"

    log = job.folder / "elsewhere.txt"
    log.write_text(traceback("ValueError: yesterday"))
    job.run("--log", log)
    with log.open("a") as output:
        output.write(traceback("OSError: today"))
    job.order(1, "mismatch")
    report = job.wait_for_hook()
    assert blame(report) == ("mismatch", [1])
    assert "OSError: today" in " ".join(report["verdict"]["reasons"])
    assert "yesterday" not in job.output()
