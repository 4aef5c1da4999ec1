"""What `run` and `collect` find in a host's GPUs and ports, with stand-ins for both."""

import json
import subprocess

import pytest

from harness import BUILD, COLLECT, DEADLINE
from harness.draining import hosts_to_drain
from harness.reports import check_schema
from live.steering import LAUNCHER, PROGRAM, SteeredJob, blame, collect_files


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    """Those that the simulator gives ranks 0 and 1."""
    with SteeredJob(tmp_path_factory.mktemp("gpus")) as job:
        job.start_running()
        return [rank["gpu"] for rank in job.collect()["ranks"]]


class Host:
    def __init__(self, folder, gpus):
        self.gpus = gpus
        self.nvml = folder / "gpus"
        self.classes = folder / "class"
        self.env = {"FAKE_NVML_GPUS": self.nvml, "LD_LIBRARY_PATH": BUILD / "tests/nvml"}
        mount = f'mount --bind {self.classes} /sys/class && exec "$@"'
        self.with_ports = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
        self.set_symbol_errors(500)

    def set_gpus(self, *conditions):
        pairs = zip(self.gpus, conditions, strict=True)
        self.nvml.write_text("".join(f"{g['uuid']} {g['pci_address']} {c}\n" for g, c in pairs))

    def set_symbol_errors(self, count):
        counters = self.classes / "infiniband/mlx5_0/ports/1/counters"
        counters.mkdir(parents=True, exist_ok=True)
        (counters / "draft").write_text(f"{count}\n")
        (counters / "draft").replace(counters / "symbol_error")


@pytest.fixture
def host(tmp_path, gpus):
    return Host(tmp_path, gpus)


@pytest.fixture
def job(tmp_path, host):
    with SteeredJob(tmp_path, env=host.env) as job:
        yield job


def warnings(report):
    return {f["code"]: f for f in report["findings"] if f["severity"] == "warning"}


def test_run_quotes_what_rose_since_the_job_began(job, host):
    host.set_gpus("healthy 4", "healthy 4")
    launch = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": job.port}
    command = [*host.with_ports, *job.wrapper("--save-dir", job.saved), *LAUNCHER, PROGRAM, 0, 1]
    job.start(command, {**launch, "LD_PRELOAD": None})
    job.wait_for(host.nvml.with_suffix(".read").exists, "the baseline")
    job.wait_for_output("running", 2)
    job.sample_while_healthy(stall_after=2, collectives=100)
    host.set_gpus("healthy 4", "healthy 6")
    host.set_symbol_errors(503)
    job.order(1, "crash")
    report = job.wait_for_hook()
    check_schema(report)
    assert blame(report) == ("crashed", [1])
    assert warnings(report)["GPU_ECC"]["ranks"] == [1]
    quote = report["verdict"]["reasons"][-1]
    assert "rank 1" in quote and "has had 2 uncorrected ECC errors during this job" in quote
    assert "symbol_error by 3" in quote
    assert quote in collect_files(job.saved)["verdict"]["reasons"]


def test_collect_takes_no_total_for_a_rise_and_no_gpu_for_a_culprit(job, host):
    host.set_gpus("lost 0", "healthy 4")
    job.start_running()
    job.order(1, "sleep")
    job.wait_for_report(lambda report: blame(report) == ("missing", [1]))
    command = [*host.with_ports, COLLECT, "--format", "json", "--stall-after", "1"]
    env = job.environment({"LD_PRELOAD": None})
    result = subprocess.run(command, env=env, capture_output=True, timeout=DEADLINE)
    report = json.loads(result.stdout)
    assert blame(report) == ("missing", [1])
    found = {code: finding["ranks"] for code, finding in warnings(report).items()}
    assert (found["GPU_LOST"], found["GPU_ECC_HISTORY"]) == ([0], [1])
    assert not {"GPU_ECC", "IB_ERRORS_ROSE"} & set(found)
    assert report["suspect_hosts"] and not hosts_to_drain(report)


def test_an_error_in_nccl_drains_the_host_only_if_a_gpu_is_out_of_order(job, host):
    host.set_gpus("healthy 0", "healthy 0")
    job.start_ranks([PROGRAM], 2, env={"NCCLSPY_SIM_FAIL": "ncclAllReduce:10"})
    job.wait()
    report = job.collect()
    assert (blame(report), hosts_to_drain(report)) == (("environment", []), [])
    host.set_gpus("healthy 0", "lost 0")
    report = job.collect()
    assert blame(report) == ("environment", [])
    assert hosts_to_drain(report) == [report["ranks"][1]["host"]]
    host.set_gpus("hanging 0", "healthy 0")
    report = job.collect()
    assert (blame(report), hosts_to_drain(report)) == (("environment", []), [])
    assert "DRIVER_TIMEOUT" in warnings(report)
