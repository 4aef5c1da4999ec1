"""Ray's workers inherit the raylet's environment, not the driver's."""

import json
import tempfile
from pathlib import Path

import pytest

from harness import PRELOAD, SIM
from harness.paths import CACHE
from live.steering import blame, line_of

pytestmark = pytest.mark.suite("cluster")

DRIVER = Path(__file__).parent / "programs/ray_driver.py"
QUIET = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_DEDUP_LOGS": 0, "PYTHONUNBUFFERED": 1}
QUIET |= {"RAY_memory_monitor_refresh_ms": 0}
QUIET |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}  # Or Ray probes a route to find its own address.
RAY = CACHE / "ray/bin/ray"


@pytest.fixture
def start_ray(cluster, job):
    # Without this file in its home, Ray asks cloud metadata services, even with statistics off.
    (cluster.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    assert cluster.run("node1", RAY, "get-auth-token", "--generate", env=QUIET).returncode == 0
    with tempfile.TemporaryDirectory(prefix="ray-", dir=cluster.folder) as folder:

        def start(*wrapper):
            head = [RAY, "start", "--head", "--block", f"--temp-dir={folder}"]
            head += ["--node-ip-address=127.0.0.1", "--include-dashboard=false"]
            head += ["--disable-usage-stats", "--num-cpus=2", "--num-gpus=0"]
            head += ["--object-store-memory=100000000"]
            job.start([*cluster.on("node1", job.folder), *wrapper, *head], QUIET, "raylet")
            job.wait_for_output("Ray runtime started")

        yield start
        job.kill()


def drive(cluster, job, *runtime_env, preload=None):
    job.guilty = {1}
    trained = job.output().count("trained")
    python = ["env", f"LD_PRELOAD={preload or ''}", CACHE / "ray/bin/python"]
    job.start([*cluster.on("node1"), *python, DRIVER, SIM / "libnccl.so.2", *runtime_env], QUIET)
    job.wait_for_output("trained", trained + 2)


def test_run_around_the_raylet_sees_the_actors(cluster, job, start_ray):
    start_ray(*job.wrapper("--save-dir", job.saved, stall_after=3))
    drive(cluster, job)
    report = job.wait_for_hook()
    assert blame(report) == ("missing", [1])
    stack = report["ranks"][1]["inspection"]["stacks"][0]["stack"]
    assert stack[0]["line"] == line_of("stuck", DRIVER)


def test_the_drivers_preload_reaches_actors_only_through_runtime_env(cluster, job, start_ray):
    start_ray()
    drive(cluster, job, preload=PRELOAD)
    unseen = cluster.collect("--node", host="node1")
    assert unseen.returncode == 2, unseen.stdout

    drive(cluster, job, f"LD_PRELOAD={PRELOAD}")

    def first_fault():
        result = cluster.collect("--node", host="node1")
        return result.returncode == 1 and json.loads(result.stdout)

    assert blame(job.wait_for(first_fault, "a fault")) == ("missing", [1])
