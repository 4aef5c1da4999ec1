"""Jobs under real Slurm, on two slurmd nodes."""

import json
import shlex
import signal

import pytest

from harness import PRELOAD, ROOT, TORCH_PYTHON
from live.steering import PROGRAM, blame, collect_files, line_of

pytestmark = pytest.mark.suite("cluster")

TRAIN = ROOT / "tests/live/programs/train.py"


def report_of(result):
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def running_job_id(cluster):
    return cluster.output_of("login", "squeue", "--noheader", "--format=%A")


def test_two_node_torchrun_with_the_culprit_on_the_second(cluster, job):
    torchrun = (
        f"exec env {shlex.join(f'{k}={v}' for k, v in job.torch_environment().items())} "
        f"{TORCH_PYTHON} -m torch.distributed.run --nnodes=2 --nproc-per-node=2 "
        f"--node-rank=$SLURM_NODEID --master-addr=127.0.0.1 {TRAIN} loader"
    )
    wrapper = job.wrapper("--save-dir", job.saved, stall_after=8)
    job.guilty, job.starts_slowly = {3}, True
    job.start([*cluster.on("login", job.folder), "srun", "-N2", *wrapper, "sh", "-c", torchrun])

    def verdicts():
        return [report for _, report in job.hook_calls() if blame(report)[0] == "missing"]

    [told] = job.wait_for(verdicts, "the verdict")
    assert blame(told) == ("missing", [3])
    assert told["suspect_hosts"] == ["node2"]
    stack = told["ranks"][3]["inspection"]["stacks"][0]["stack"]
    assert line_of("loading", TRAIN) in [frame["line"] for frame in stack]
    assert blame(collect_files(job.saved)) == ("missing", [3])

    job_id = running_job_id(cluster)
    hostfile = job.folder / "hostfile"
    hostfile.write_text("node1 slots=2\nnode2 slots=2\n")
    for source in (["--slurm", job_id], ["--ssh", "node[1-2]"], ["--ssh", hostfile]):
        report = report_of(cluster.collect(*source))
        assert (blame(report), report["gaps"]) == (("missing", [3]), [])
        assert report["verdict"]["first_divergence"] == told["verdict"]["first_divergence"]

    lone = report_of(cluster.collect("--node", host="node1"))
    assert blame(lone) == ("unknown", [])

    cut_off = report_of(cluster.collect("--ssh", "node1,unreachable"))
    assert blame(cut_off) == ("unknown", [])
    assert any("Node unreachable" in gap and "refused" in gap for gap in cut_off["gaps"])
    assert job.headlines().count("MISSING") == 1


def test_a_node_whose_slurmd_is_frozen_is_a_gap(cluster, job):
    variables = f"--export=ALL,LD_PRELOAD={PRELOAD}"
    job.start([*cluster.on("login", job.folder), "srun", "-N2", "-n2", variables, PROGRAM])
    job.wait_for_output("running", 2)
    job.order(1, "sleep")
    with cluster.frozen_slurmd("node2"):
        report = report_of(cluster.collect("--slurm", running_job_id(cluster), "--timeout=5"))
    assert report["verdict"]["culprits"] == []
    assert any("Node node2" in gap and "no answer" in gap for gap in report["gaps"])


def test_every_part_of_a_heterogeneous_step_is_gathered_and_watched(cluster, job):
    task = [*job.wrapper("--save-dir", job.saved, stall_after=2), PROGRAM]
    parts = ["-w", "node1", "-n1", *task, ":", "-w", "node2", "-n2", *task]
    job.start([*cluster.on("login", job.folder), "srun", *parts])
    job.wait_for_output("running", 3)
    job.order(2, "sleep")
    assert blame(job.wait_for_hook()) == ("missing", [2])

    leader, second = sorted(map(int, running_job_id(cluster).split()))
    report = report_of(cluster.collect("--slurm", leader))
    assert (blame(report), report["gaps"]) == (("missing", [2]), [])
    second_part = report_of(cluster.collect("--slurm", second))
    assert [rank["state"] for rank in second_part["ranks"]] == ["unseen", "alive", "alive"]
    assert job.headlines() == ["MISSING"]


def test_one_wrapper_per_task_across_a_requeue(cluster, job):
    step = ["srun", *job.wrapper("--save-dir", job.saved, stall_after=2), PROGRAM]
    script = job.folder / "job.sh"
    script.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, step))}\n")
    sbatch = ["sbatch", "-N2", "-n4", "--ntasks-per-node=2", "--open-mode=append"]
    job.start([*cluster.on("login", job.folder), *sbatch, "--output=job.log", script], name="job")
    job.start(["sleep", "infinity"])  # The job's processes are Slurm's children, not ours.

    job.wait_for_output("running", 4)
    job.order(3, "sleep")
    assert blame(job.wait_for_hook()) == ("missing", [3])
    job_id = running_job_id(cluster)
    cluster.output_of("login", "scontrol", "requeue", job_id)
    release = ["scontrol", "update", f"JobId={job_id}", "StartTime=now"]  # Else it waits 2 minutes.
    job.wait_for(lambda: cluster.run("login", *release).returncode == 0, "the requeue")

    job.wait_for_output("running", 8)
    job.order(0, "sleep")
    assert blame(job.wait_for_hook(2)) == ("missing", [0])
    job.order(0, "stop")
    state = ["scontrol", "show", "job", job_id]
    job.wait_for(lambda: "JobState=COMPLETED" in cluster.output_of("login", *state), "the end")
    assert job.headlines() == ["MISSING", "MISSING"]
    assert [event for event, _ in job.hook_calls()] == ["verdict", "verdict", "recovery"]
    assert len(job.snapshots()) == 4, "one for each node and attempt"
    assert blame(collect_files(job.saved)) == ("missing", [3]), "the attempt that failed"


def test_a_signal_from_slurm_arrives_once(cluster, job):
    count = ROOT / "tests/live/programs/count_signals.py"
    job.start([*cluster.on("login", job.folder), "srun", *job.wrapper(), "python3", count])
    job.wait_for_output("ready")
    for number in (signal.SIGRTMIN, signal.SIGRTMIN + 1):
        cluster.output_of("login", "scancel", f"--signal={int(number)}", running_job_id(cluster))
        job.wait_for_output("got")
    job.wait_for_success()
    assert job.output().count("got") == 1
