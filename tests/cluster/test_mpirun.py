"""Jobs under real Open MPI, which reaches the nodes through sshd."""

import sys
from pathlib import Path

import pytest

from harness import SIM
from live.steering import PROGRAM, blame, collect_files

pytestmark = pytest.mark.suite("cluster")

MPIRUN = ["mpirun", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo", "--bind-to", "none"]
MPIRUN += ["-H", "node1:2,node2:2", "-x", "NCCLSPY_SIM_DIR"]


def start(cluster, job, *flags):
    wrapper = job.wrapper("--save-dir", job.saved, *flags, stall_after=2)
    job.start([*cluster.on("login", job.folder), *MPIRUN, *wrapper, PROGRAM])
    job.wait_for_output("running", 4)


# One of the two is not under the wrapper that watches their node, and so is killed first.
@pytest.mark.parametrize("culprit", [2, 3])
def test_a_hang_is_told_once_and_the_job_is_killed(cluster, job, culprit):
    start(cluster, job, "--kill-after", 1)
    job.order(culprit, "sleep")
    assert job.wait() == [124]
    assert job.headlines() == ["MISSING"]
    assert len(job.snapshots()) == 2, "one watcher for each node"
    job.expect_hang_saved_before_kill(culprit)


def test_a_crash_is_told_once_although_mpirun_kills_the_rest(cluster, job):
    start(cluster, job)
    job.order(3, "fail")
    assert job.wait() == [7]
    assert job.headlines() == ["CRASHED"]
    assert blame(collect_files(job.saved)) == ("crashed", [3])


@pytest.mark.parametrize(("fault", "kind"), [("stuck", "missing"), ("skips", "deadlock")])
def test_ranks_that_wait_in_mpi_are_victims(cluster, job, fault, kind):
    job.guilty = {1}
    (runtime,) = SIM.glob("libcudart.so.*")
    command = [*MPIRUN[:-4], "-H", "node1:3", "-x", "NCCLSPY_SIM_DIR", "--mca", "btl", "self,vader"]
    command += ["-x", f"NCCL_LIBRARY={SIM}/libnccl.so.2", "-x", f"CUDA_LIBRARY={runtime}"]
    command += job.wrapper("--save-dir", job.saved, "--kill-after", 1, stall_after=2)
    script = Path(__file__).parent / "programs/mpi_barrier.py"
    job.start([*cluster.on("login", job.folder), *command, sys.executable, script, fault])
    assert job.wait() == [124]
    verdict = job.hook_calls()[-1][1]["verdict"]
    assert (verdict["kind"], verdict["culprits"], verdict["confidence"]) == (kind, [1], "likely")
    assert "not recorded" in verdict["summary"]
