"""`ncclspy run` around real torchrun."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import NCCLSPY, TORCH_PYTHON
from harness.paths import CACHE
from live.steering import SteeredJob, blame, collect_files, line_of
from live.terminal import Terminal

pytestmark = pytest.mark.suite("live")

TRAIN = Path(__file__).parent / "programs/train.py"
RESTARTED = Path(__file__).parent / "programs/restarted.py"


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path, {"PATH": f"{CACHE}/tools/bin:{os.environ['PATH']}"}, False) as job:
        job.starts_slowly = True
        yield job


def run_training(job, scenario, culprit, stall_after):
    job.guilty = {culprit}
    wrapper = job.wrapper("--save-dir", job.saved, stall_after=stall_after)
    job.start([*wrapper, *job.torchrun_command(TRAIN, scenario, ranks=2)], job.torch_environment())


def wait_for_culprit(job, kind, rank):
    def reports():
        return [report for _, report in job.hook_calls() if blame(report) == (kind, [rank])]

    return job.wait_for(reports, f"the verdict {kind}")[0]


def lines_in_script(current):
    return [frame["line"] for frame in current["stack"] if frame.get("file") == str(TRAIN)]


def test_a_stuck_loader_is_shown_and_the_verdict_outlives_everything(job):
    run_training(job, "loader", 1, stall_after=5)
    main, *others = wait_for_culprit(job, "missing", 1)["ranks"][1]["inspection"]["stacks"]
    assert lines_in_script(main)[0] == line_of("loading", TRAIN)
    workers = [lines_in_script(other)[0] for other in others if other["in_child"]]
    assert line_of("reading", TRAIN) in workers
    for marker in ("loading", "reading"):
        assert f"{line_of(marker, TRAIN)}" in job.output().partition("MISSING")[2]

    terminal = Terminal(job, f"{NCCLSPY} watch --stall-after 5")
    terminal.wait_to_show(r"^MISSING.*waiting.*\n> 1 +\d+ +1 +0 +quiet \d+ s +train.py:\d+")

    job.kill()
    shutil.rmtree(job.segments)
    assert blame(collect_files(*job.snapshots())) == ("missing", [1])


def test_the_exception_before_a_barrier_is_quoted(job):
    run_training(job, "exception", 0, stall_after=2)
    verdict = wait_for_culprit(job, "mismatch", 0)["verdict"]
    assert line_of("barrier", TRAIN) in lines_in_script(verdict["first_divergence"]["calls"][0])
    said = [line for line in job.output().splitlines() if line.startswith("ncclspy:")]
    assert "No space left on device" in " ".join(" ".join(line.split()[1:]) for line in said)


def test_five_equal_checkpoint_pauses_earn_at_most_one_notice(job):
    run_training(job, "pauses", 0, stall_after=1.2)
    job.wait_for_success()
    assert job.told() in ([], [("missing", [0])])
    assert blame(collect_files(job.saved)) == ("healthy", [])


def start_two_agents(job, *arguments):
    flags = ["--save-dir", job.saved, "--kill-after", 12]
    torchrun = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1"]
    torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{job.port}"]
    torchrun += ["--local-addr=127.0.0.1"]
    for node in (0, 1):
        command = [*torchrun, f"--rdzv-conf=is_host={1 - node}", RESTARTED, *arguments]
        variables = job.torch_environment({"NCCLSPY_DIR": job.folder / f"segments{node}"})
        job.start([*job.wrapper(*flags, stall_after=3), *command], variables, f"node{node}")


def calling_processes(job):
    """How many have begun to create a communicator, in all attempts."""
    folders = list(job.folder.glob("segments?"))
    result = job.run_collector("--all", "--format=json", *folders)
    report = json.loads(result.stdout or "{}")
    attempts = [report, *report.get("other_jobs", [])]
    return sum(len(c["members"]) for a in attempts for c in a.get("communicators", []))


@pytest.mark.parametrize(
    ("first_to_join", "expected", "code"),
    [(0, ("missing", [0]), "RANK_MISSING"), (1, ("init", []), "STALE_UNIQUE_ID")],
)
def test_two_agents_give_a_restart_its_own_verdict(job, first_to_join, expected, code):
    job.guilty = {0, 1}  # Each in its turn, which the order of the verdicts shows.
    start_two_agents(job, first_to_join)
    job.wait_for_output("in attempt 1", 2)
    job.wait_for(lambda: calling_processes(job) == 3, "the first rank to join")
    (job.folder / "may_join").touch()
    assert 124 in job.wait()

    assert "rank 0 counts 0 in attempt 1" in job.output()
    assert "rank 1 counts 1 in attempt 1" in job.output()
    assert job.told() == [("crashed", [1]), expected]
    assert "bug of the first attempt" in str(job.hook_calls()[0][1]["findings"])
    assert "no NCCL call yet" not in job.output()
    for report in (job.hook_calls()[-1][1], collect_files(job.saved)):
        assert (blame(report), report["findings"][0]["code"]) == (expected, code)
        assert (report["job"]["size"], report["job"]["attempt"]) == (2, 1)
        assert "bug of the first attempt" not in str([report["verdict"], report["findings"]])


def test_doctor_passes_the_pytorch_wheel():
    result = subprocess.run([NCCLSPY, "doctor", TORCH_PYTHON], capture_output=True, text=True)
    assert "PyTorch links NCCL as a shared library" in result.stdout
