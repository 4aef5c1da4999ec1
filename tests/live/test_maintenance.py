"""`ncclspy doctor`, `ncclspy clean`, and `ncclspy watch` off a terminal."""

import re
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, DEADLINE, NCCLSPY, ROOT, SIM
from live.steering import PROGRAM, SteeredJob, line_of


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path) as job:
        yield job


def ncclspy(job, *arguments, env=None):
    environment = job.environment({"LD_PRELOAD": None, **(env or {})})
    options = {"capture_output": True, "text": True, "timeout": DEADLINE}
    return subprocess.run([NCCLSPY, *arguments], env=environment, **options)


def compile_c(folder, source, *flags):
    program = folder / "program"
    subprocess.run(["cc", "-xc", "-", "-o", program, *flags], input=source.encode(), check=True)
    return program


def test_doctor_accepts_static_nccl_with_the_transport_counters(job):
    program = BUILD / "tests/transport/steps_job_static"
    doctor = job.start([NCCLSPY, "doctor", program], {"NCCLSPY_TRANSPORT": 1, "LD_PRELOAD": None})
    assert doctor.wait() == 0
    assert "linked in statically" in job.output()


def test_doctor_passes_a_program_that_links_nccl(job):
    result = ncclspy(job, "doctor", PROGRAM)
    assert result.returncode == 0, result.stdout
    assert "links NCCL as a shared library" in result.stdout


@pytest.mark.parametrize(
    ("source", "flags", "status", "expected"),
    [
        ("int pncclAllReduce;", [], 1, "NCCL_STATIC: "),
        ('const char* m = "Bootstrap : no socket interface found";', ["-s"], 1, "NCCL_STATIC: "),
        ('const char* library = "libnccl.so.2";', [], 0, "loads NCCL at run time"),
        ('asm("pncclAllReduce:"); const char* m = "ncclCommInitRank";', [], 0, "at run time"),
        ("", [], 0, "NCCL_NOT_FOUND: "),
        ("", ["-static"], 1, "PRELOAD_UNUSABLE: "),
    ],
)
def test_doctor_tells_how_a_binary_reaches_nccl(job, source, flags, status, expected):
    result = ncclspy(job, "doctor", compile_c(job.folder, source + "int main() {}", *flags))
    assert expected in result.stdout
    assert result.returncode == status


def test_doctor_finds_frameworks_without_importing_them(job):
    for package in ("vllm", "torch/lib"):
        (job.folder / package).mkdir(parents=True)
        (job.folder / package.split("/")[0] / "__init__.py").write_text("raise SystemExit(9)")
    shutil.copy(next(SIM.glob("libnccl.so*")), job.folder / "torch/lib/libtorch_cuda.so")
    script = job.folder / "torchrun"
    script.write_text(f"#!{sys.executable}\n")
    script.chmod(0o755)
    result = ncclspy(job, "doctor", script, env={"PYTHONPATH": job.folder})
    assert "PyTorch has NCCL linked in statically" in result.stdout
    assert "NCCL_BYPASSED: " in result.stdout
    # Each of these alone takes vLLM's all-reduce around NCCL, and the recipe must name them too.
    recipe = (ROOT / "docs/frameworks.md").read_text()
    for switch in ("custom-all-reduce", "fuse_allreduce_rms=false", "FLASHINFER=0", "SYMM_MEM=0"):
        assert switch in result.stdout and switch in recipe


@pytest.mark.parametrize(
    ("env", "code"),
    [
        ({"NCCL_SOCKET_IFNAME": "=no-such-interface"}, "IFACE_NOT_FOUND"),
        ({"NCCLSPY_DISABLE": 1}, "PRELOAD_UNUSABLE"),
        ({"NCCLSPY_DIR": "/dev/null"}, "SEGMENT_DIR_UNUSABLE"),
    ],
)
def test_doctor_finds_bad_settings(job, env, code):
    result = ncclspy(job, "doctor", PROGRAM, env=env)
    assert f"{code}: " in result.stdout
    assert result.returncode == 1


def test_doctor_refuses_what_is_no_program(job):
    result = ncclspy(job, "doctor", "no-such-program")
    assert result.returncode == 2
    assert "Give the Python or the binary" in result.stderr


def test_clean_removes_only_the_segments_of_ended_jobs(job):
    ranks = job.start_running()
    job.order(1, "crash")
    ranks[1].wait(DEADLINE)
    (job.segments / "notes.txt").write_text("mine")
    (job.segments / "newer.segment").write_text("not of this version")
    kept = set(job.segments.iterdir())
    with SteeredJob(job.folder / "other", {"NCCLSPY_DIR": job.segments}) as ended:
        ended.start_running()
    everything = set(job.segments.iterdir())

    assert "STALE_SEGMENTS: " in ncclspy(job, "doctor", PROGRAM).stdout
    assert "Would remove 2 segments of 1 ended job." in ncclspy(job, "clean", "--dry-run").stdout
    assert set(job.segments.iterdir()) == everything
    assert "Kept 2 segments of live jobs." in ncclspy(job, "clean").stdout
    assert set(job.segments.iterdir()) == kept


def test_clean_does_not_follow_a_linked_folder(job):
    job.start_running()
    job.kill()
    (job.folder / "link").symlink_to(job.segments)
    assert "Removed 0" in ncclspy(job, "clean", env={"NCCLSPY_DIR": f"{job.folder}/link/"}).stdout
    assert len(list(job.segments.glob("*.segment"))) == 2


def test_watch_prints_plain_lines_off_a_terminal(job):
    assert "NO JOB" in ncclspy(job, "watch", "--count=1").stdout
    job.start_running(3)
    job.order(2, "sleep")
    job.wait_for_verdict("missing", [2])
    result = ncclspy(job, "watch", "--count=2", "--interval=0.1", "--stall-after=1")
    assert result.returncode == 1
    assert "\033" not in result.stdout
    lines = result.stdout.splitlines()
    assert re.match(r"\d\d:\d\d:\d\d MISSING ", lines[-3])
    site = f"steered_job.cc:{line_of('synchronising') - 1}"
    assert re.search(rf"rank 2: \d+ calls, lag 1, 0 calls/s, .*{site}", lines[-1])
