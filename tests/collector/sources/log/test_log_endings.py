"""How a job ended: by itself, by a launcher's clean-up or from outside. And which launch counts."""

import pytest

from harness.logs import (
    check_verdict,
    init,
    inits,
    labelled,
    nccl,
    steps,
    timeouts,
    torchrun_report,
    traceback,
)

RUNNING = [*inits(4), *steps()]
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."
SIGNALLED = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 77 got signal: "


def cancelled(what, why=""):
    return f"slurmstepd: error: *** {what} ON gpu0 CANCELLED AT 2026-04-12T09:00:00{why} ***"


def banner(stamp=None):
    header = f"W{stamp}.100000 77 torch/distributed/run.py:774] " if stamp else ""
    return [header + "*" * 41, f"{header}Setting OMP_NUM_THREADS environment variable to be 1"]


@pytest.mark.parametrize(
    "ending, headline, advice",
    [
        ([cancelled("STEP 5.0"), cancelled("JOB 5", " DUE TO TIME LIMIT")], "time limit", "Raise"),
        (["=>> PBS: job killed: walltime 3620 exceeded limit 3600"], "time limit", "Raise"),
        (["TERM_RUNLIMIT: job killed after reaching LSF run time limit."], "time limit", "Raise"),
        ([cancelled("JOB 5", " DUE TO PREEMPTION")], "preempted", "Resume"),
        (["=>> PBS: job killed: ncpus 33.0 exceeded limit 8 (burst)"], "resource limit", "Ask for"),
        ([*traceback(SIGNALLED + "15"), cancelled("JOB 5")], "scancel", "who did it"),
        (["TERM_OWNER: job killed by owner."], "bkill", "who did it"),
        (traceback(SIGNALLED + "1"), "hang-up", "tmux"),
        (traceback("KeyboardInterrupt"), "Ctrl-C", "hung"),
        (traceback(SIGNALLED + "15"), "SIGTERM", "other ranks' logs"),
        (["[rank: 2] Received SIGTERM: 15"], "SIGTERM", "other ranks' logs"),
        (
            [
                "C++ Traceback (most recent call last):",
                "FatalError: `Termination signal` is detected by the operating system.",
            ],
            "SIGTERM",
            "other ranks' logs",
        ),
    ],
)
def test_the_headline_says_what_stopped_the_job(ending, headline, advice):
    report = check_verdict(RUNNING + ending, "crashed", [], "JOB_KILLED", ["PYTHON_EXCEPTION"])
    assert headline in report["verdict"]["summary"]
    assert advice in report["verdict"]["next_step"]


@pytest.mark.parametrize(
    "kill",
    [
        "=>> PBS: job killed: vmem 9000000kb exceeded limit 8388608kb",
        "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.",
        "slurmstepd: error: StepId=5.0 exceeded memory limit (9000 > 8000), being killed",
    ],
)
def test_a_schedulers_memory_limit(kill):
    check_verdict([*RUNNING, kill], "environment", [], "OOM_KILL", ["JOB_KILLED"])


EXIT = "srun: error: gpu0: task 2: Exited with exit code 3"
TERMINATING = "srun: Terminating StepId=5.0"
REST = "srun: error: gpu0: tasks 0-1,3: Killed"


@pytest.mark.parametrize(
    "ending",
    [
        [EXIT, TERMINATING, cancelled("STEP 5.0"), REST],
        [cancelled("STEP 5.0"), EXIT, TERMINATING, REST],
        [EXIT, cancelled("STEP 5.0"), REST],
        [EXIT, cancelled("STEP 5.0", " DUE TO TASK FAILURE"), REST],
    ],
)
def test_sruns_own_clean_up_is_no_kill_from_outside(ending):
    check_verdict(RUNNING + ending, "crashed", [2], "RANK_CRASHED", ["JOB_KILLED"])


def test_tasks_that_exit_because_the_job_was_cancelled_are_not_blamed():
    check_verdict([*RUNNING, cancelled("JOB 5"), EXIT, TERMINATING], "crashed", [], "JOB_KILLED")


def test_nor_is_one_whose_end_by_that_signal_is_reported_first():
    terminated = EXIT.replace("code 3", "code 143")
    check_verdict([*RUNNING, terminated, cancelled("JOB 5")], "crashed", [], "JOB_KILLED")
    check_verdict([*RUNNING, EXIT, cancelled("JOB 5")], "crashed", [2])


def test_the_node_that_srun_lists_first_is_not_blamed():
    ending = [
        f"srun: error: n{n}: tasks {2 * n}-{2 * n + 1}: Exited with exit code 1" for n in (1, 0)
    ]
    check_verdict([*RUNNING, ending[0], TERMINATING, ending[1]], "crashed", [])


@pytest.mark.parametrize("values, kind", [("0 OK", "healthy"), ("12 FAILED", "environment")])
def test_wrong_values_of_nccl_tests(values, kind):
    lines = [f"# Out of bounds values : {values}", "# Avg bus bandwidth    : 20.5"]
    check_verdict(lines, kind, [], None if kind == "healthy" else "WRONG_RESULTS")


@pytest.mark.parametrize(
    "last", ["Checkpoint saved at step 50", "Training finished at noon", "Done"]
)
def test_last_words_undo_no_error(last):
    check_verdict([*inits(2), last], "healthy", [])
    check_verdict([*RUNNING, *traceback("KeyError: 1"), last], "crashed", [])


def test_a_frameworks_end_undoes_only_what_came_before_it():
    end = ["`Trainer.fit` stopped: `max_epochs=3` reached."]
    check_verdict(RUNNING + traceback("OSError: no") + end, "healthy", [])
    check_verdict(RUNNING + end + traceback("OSError: no"), "crashed", [])


def test_a_job_has_ended_when_all_its_communicators_are_destroyed():
    ends = [
        nccl(r, f"NCCL INFO comm 0x7{r}0 rank {r} nranks 2 cudaDev {r} busId 1 - Destroy COMPLETE")
        for r in range(2)
    ]
    check_verdict(inits(2) + ends, "healthy", [])
    check_verdict(inits(2) + ends[:1], "unknown", [])


FAILED = traceback(OOM, 2) + torchrun_report(2, 1)


@pytest.mark.parametrize("stamps", [("0412 09:00:00", "0412 09:41:00"), (None, None)])
def test_the_last_launch_counts(stamps):
    earlier = banner(stamps[0]) + FAILED + banner(stamps[1])
    check_verdict(earlier + traceback("KeyError: 1", 1), "crashed", [1], without=["CUDA_OOM"])
    report = check_verdict(earlier + steps(), "healthy", [])
    assert "Run 1 failed: rank 2 raised" in str(report["gaps"])


def test_a_launch_without_a_banner_shows_by_its_time():
    start = "Initializing TorchBackend in DeepSpeed with backend nccl"
    check_verdict([*FAILED, f"2026-04-12 11:00:00 {start}", *steps()], "healthy", [])
    check_verdict([*FAILED, f"2026-04-12 09:00:00 {start}", *steps()], "crashed", [2])
    check_verdict([*FAILED, "2026-04-12 11:00:00 copying results", *steps()], "crashed", [2])
    later = traceback("KeyError: 1", 1) + torchrun_report(1, 1, clock="13:00:00")
    check_verdict(FAILED + later, "crashed", [1], without=["CUDA_OOM"])


def test_only_the_launchers_own_stamp_says_when_it_ended():
    start = "2026-04-10 09:00:00 using world size: 4"
    check_verdict([start, *steps(), EXIT, "2026-04-12 09:00:01 cleaning up"], "crashed", [2])


def test_the_end_of_a_short_month_is_no_pause():
    failed = [line.replace("0412 09:40:12", "0430 23:59:58") for line in FAILED]
    check_verdict([*failed, "2026-05-01 00:00:01 cleaning up", *steps()], "crashed", [2])


def test_a_script_that_goes_on_after_a_failure_keeps_it():
    lines = banner("0412 09:00:00") + FAILED + banner("0412 09:40:20") + steps()
    check_verdict(lines, "crashed", [2])


RESTART = "[default] Worker group FAILED. 2/3 attempts left; will restart worker group"
GLOO = "RuntimeError: Timed out waiting 1800000ms for recv operation to complete"


@pytest.mark.parametrize(
    "timeout, code",
    [
        (traceback(GLOO), "GLOO_TIMEOUT"),
        (["DeepEP timeout for dispatch receivers, rank 3"], "DEEPEP_TIMEOUT"),
        (["F0412 rendezvous.cc:127] Termination timeout for `clique` exceeded."], "XLA_TIMEOUT"),
    ],
)
def test_any_timeout_is_the_last_attempts_own_failure(timeout, code):
    kind = "unknown" if code == "GLOO_TIMEOUT" else "stalled"
    restarted = [*FAILED, RESTART, *RUNNING, *timeout]
    check_verdict(restarted, kind, [], code, without=["CUDA_OOM"])
    check_verdict(restarted + steps(), "crashed", [2], "CUDA_OOM")


def test_one_buffered_step_does_not_hide_the_last_attempts_failure():
    error = nccl(1, "enqueue.cc:9 NCCL WARN Cuda failure 'uncorrectable ECC error encountered'")
    restarted = [*FAILED, RESTART, *RUNNING, error, *steps(1)]
    check_verdict(restarted, "crashed", [1], "GPU_ECC", without=["CUDA_OOM"])
    check_verdict(restarted + steps(), "crashed", [2], "CUDA_OOM")


def test_a_trackers_banner_is_a_launch_only_when_it_repeats():
    tracker = ["wandb: Tracking run with wandb version 0.19.1"]
    check_verdict(FAILED + tracker + steps(), "crashed", [2])
    check_verdict(tracker + FAILED + tracker + steps(), "healthy", [])


def test_a_summary_above_the_output_keeps_its_kill():
    kill = "TERM_RUNLIMIT: job killed after reaching LSF run time limit."
    check_verdict([kill, *banner("0412 09:00:00"), *steps()], "crashed", [], "JOB_KILLED")


def test_deepspeed_has_ended_when_all_its_processes_have():
    start = "[INFO] [launch.py:151:main] nnodes=1, num_local_procs=2, node_rank=0"
    ends = [f"[INFO] [launch.py:351:main] Process {pid} exits successfully." for pid in (7, 8)]
    check_verdict([start, *traceback("OSError: no"), *ends], "healthy", [])
    check_verdict([start, *traceback("OSError: no"), ends[0]], "crashed", [])


def test_loading_and_settings_are_no_steps():
    lines = ["Gradient Accumulation steps = 4", "Loading checkpoint shards: 2/4 [00:02, 1.1s/it]"]
    check_verdict([*inits(2), *lines, "eval_steps=500,"], "unknown", [])


def test_the_next_nodes_banner_is_no_new_launch():
    later_node = timeouts([4, 5, 6, 7])
    stamped = banner("0412 09:00:00") + FAILED + banner("0412 09:00:02") + later_node
    check_verdict(stamped, "crashed", [2], "CUDA_OOM")
    unstamped = [*banner(), *(init(rank, 8) for rank in range(4)), *FAILED, *banner(), *later_node]
    check_verdict(unstamped, "crashed", [2], "CUDA_OOM")
    check_verdict(banner() + FAILED + banner() + later_node, "crashed", [2], "CUDA_OOM")
    check_verdict(banner() + FAILED + banner() + traceback(GLOO), "crashed", [2], "CUDA_OOM")
    tagged = labelled(0, banner() + FAILED) + labelled(1, banner() + later_node)
    check_verdict(tagged, "crashed", [2], "CUDA_OOM")


def test_a_pool_that_raises_its_workers_exception_again_is_one_process():
    cause = "The above exception was the direct cause of the following exception:"
    chain = [*traceback("OSError: gone"), cause, *traceback("OSError: gone")]
    check_verdict(chain + torchrun_report(2, 1, stopped=[0, 1, 3]), "crashed", [2])
    check_verdict(chain * 2 + torchrun_report(2, 1, stopped=[0, 1, 3]), "crashed", [])
