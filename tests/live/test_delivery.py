"""`ncclspy run` delivers whatever state its descriptors are in, and inside another run."""

import contextlib
import os
import sys

import pytest

from harness import NCCLSPY
from live.steering import LAUNCHER, PROGRAM, SteeredJob, blame

FAIL_AT_ONCE = [sys.executable, "-S", "-c", "import no_such_module"]


@pytest.fixture
def job(tmp_path):
    with SteeredJob(tmp_path, preload=False) as job:
        yield job


def redirected(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh"]


def hang_under(job, *wrappers):
    job.order(1, "sleep", wait=False)
    return job.start([*wrappers, *LAUNCHER, PROGRAM, 0, 1], {"WORLD_SIZE": 2, "OBEY_LATE": 1})


@pytest.fixture
def full_pipe(job):
    """The descriptor of a full pipe called `pipe`, which nobody reads."""
    os.mkfifo(job.folder / "pipe")
    pipe = os.open(job.folder / "pipe", os.O_RDWR | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x" * 4096)
    yield pipe
    os.close(pipe)


def test_a_full_standard_error_holds_up_nothing_and_gets_the_verdict_at_last(job, full_pipe):
    flags = ["--kill-after", 0.5, "--verdict-file", "brief"]
    hang_under(job, *redirected("2>pipe"), *job.wrapper(*flags))
    assert job.wait() == [124]
    assert job.told() == [("missing", [1])]
    assert (job.folder / "brief").read_text().startswith("missing: ")
    assert b"ncclspy: MISSING" in os.read(full_pipe, 1 << 20)


def test_a_verdict_file_that_blocks_does_not_hold_up_the_hook(job, full_pipe):
    hang_under(job, *job.wrapper("--verdict-file", "pipe"))
    assert blame(job.wait_for_hook()) == ("missing", [1])
    assert "cannot write pipe" in job.output()


@pytest.mark.parametrize("closed", ["2>&-", "<&- >&- 2>&-"])
def test_closed_descriptors_hold_up_nothing(job, closed):
    hang_under(job, *redirected(closed), *job.wrapper("--kill-after", 0))
    assert job.wait() == [124]
    assert job.told() == [("missing", [1])]


@pytest.mark.parametrize("killer", ["outer", "inner"])
def test_each_of_two_nested_runs_obeys_its_own_flags(job, killer):
    patient = [NCCLSPY, "run", "--stall-after", 600, "--"]
    killing = job.wrapper("--kill-after", 0.5)
    hang_under(job, *([*killing, *patient] if killer == "outer" else [*patient, *killing]))
    assert job.wait() == [124]
    assert job.told() == [("missing", [1])]
    assert "no NCCL call" not in job.output()


def test_nested_runs_around_each_rank_both_tell(job):
    command = [*job.wrapper("--kill-after", 3), *job.wrapper(), PROGRAM]
    job.start_ranks(command, 2)
    job.wait_for_output("running", 2)
    job.order(1, "sleep")
    assert job.wait() == [124, 124]
    assert job.told() == [("missing", [1])] * 2


def test_runs_nested_too_deep_say_so(job):
    job.start([*[NCCLSPY, "run", "--"] * 8, "true"])
    job.wait_for_success()
    assert job.output().count("the outermost will not see") == 1


def test_without_an_nccl_call_the_error_in_the_log_is_quoted(job):
    job.start([*job.wrapper(), *FAIL_AT_ONCE], name="job")
    assert job.wait() == [1]
    said = job.output().splitlines()[-1]
    assert said.startswith("ncclspy: no NCCL call was recorded")
    assert "ModuleNotFoundError: No module named 'no_such_module'" in said

    job.start([*job.wrapper(), "false"], name="job")
    job.wait()
    assert "ModuleNotFoundError" not in job.output().splitlines()[-1]


def test_a_log_that_the_job_writes_anew_is_read_from_its_start(job):
    for earlier_size in (10, 100_000):
        (job.folder / "out").write_text("x" * earlier_size)
        job.start([*job.wrapper("--log", "out"), *redirected("2>out"), *FAIL_AT_ONCE])
        job.wait()
    assert job.output().count("ModuleNotFoundError") == 2
