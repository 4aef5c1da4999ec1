"""--kube, and the failures of any transport, against stand-ins that check their arguments."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import COLLECT, DEADLINE
from live.steering import SteeredJob, blame

SELECTOR = "job in (a,b),x=$(touch injected)"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Rank 1, alone in pod `second`, keeps rank 0 in pod `first` waiting."""
    with SteeredJob(tmp_path_factory.mktemp("pods")) as job:
        pods = {
            rank: {"NCCLSPY_DIR": job.folder / pod} for rank, pod in enumerate(["first", "second"])
        }
        job.start_running(rank_env=pods)
        job.order(1, "sleep")
        (job.folder / "bin").mkdir()
        shutil.copy(Path(__file__).parent / "programs/kubectl", job.folder / "bin")
        yield job


def gather(job, *arguments, pods="first second"):
    path = os.pathsep.join([str(job.folder / "bin"), str(COLLECT.parent), os.environ["PATH"]])
    variables = {"PATH": path, "PODS": pods, "SELECTOR": SELECTOR, "LD_PRELOAD": None}
    command = [COLLECT, "--format=json", "--stall-after=1", *arguments]
    options = {"cwd": job.folder, "capture_output": True, "text": True, "timeout": DEADLINE}
    return subprocess.run(command, env=job.environment(variables), **options)


def gather_pods(job, *arguments, **options):
    flags = ["--kube", SELECTOR, "--kube-namespace", "team", "--kube-container", "trainer"]
    return gather(job, *flags, *arguments, **options)


def wait_for_fault(job, *arguments, **options):
    def report():
        result = gather_pods(job, *arguments, **options)
        assert result.returncode in (0, 1), result.stderr
        return result.returncode == 1 and job.checked(json.loads(result.stdout))

    return job.wait_for(report, "a fault")


def test_pods_give_one_verdict_and_the_selector_is_never_code(job):
    report = wait_for_fault(job)
    assert blame(report) == ("missing", [1])
    assert report["gaps"] == []
    assert not (job.folder / "injected").exists()


def test_pods_that_fail_are_gaps_and_their_ranks_are_not_blamed(job):
    report = wait_for_fault(job, pods="first evicted garbled empty")
    assert report["verdict"]["culprits"] == []
    gaps = " ".join(report["gaps"])
    assert "Pod evicted could not be read (exit status 1: Error from server" in gaps
    assert "pod garbled" in gaps
    assert "Pod empty has no segments" in gaps


def test_a_pod_that_never_answers_times_out(job):
    result = gather_pods(job, "--timeout", "1", pods="frozen")
    assert result.returncode == 2
    assert "no answer" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--ssh", "a;touch injected"], "is not a host name"),
        (["--ssh=-oProxyCommand=touch injected"], "is not a host name"),
        (["--ssh", "./no-such-hostfile"], "cannot use the hostfile"),
        (["--slurm", "1;touch injected"], "is not a Slurm job id"),
    ],
)
def test_bad_names_are_refused_before_anything_runs(job, arguments, complaint):
    result = gather(job, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
    assert not (job.folder / "injected").exists()


def test_a_selector_without_pods_is_an_error(job):
    result = gather_pods(job, pods="")
    assert result.returncode == 2
    assert "no pod matches" in result.stderr
